"""Placing a program's numbers in as little memory as their lifetimes allow."""

import numpy as np

from estimators.runtime.program import Program


def allocate(program: Program) -> np.ndarray:
    """A place for each computed address of a compacted program; -1 for constants.

    Addresses that an instruction reads or writes as one run stay together. Runs are placed
    largest first, each at the lowest place that no run alive at the same time holds.
    """
    fixed, steps = program.constants()[0], program.steps
    uses = [[np.arange(program.n_inputs)]]
    uses += [[step.addresses, *step.operands] for step in steps] + [[program.output]]
    scattered = [False, *(step.operation == "gather" for step in steps), False]
    joined = np.zeros(program.size, dtype=bool)
    for runs, only_result in zip(uses, scattered, strict=True):
        for run in runs[:1] if only_result else runs:
            joined[run[1:]] = True
    starts, owner = np.flatnonzero(~joined), np.cumsum(~joined) - 1
    sizes = np.diff(starts, append=program.size)

    born, dies = np.full(len(starts), len(uses)), np.full(len(starts), -1)
    for time, runs in enumerate(uses):
        touched = owner[np.concatenate(runs)]
        born[touched], dies[touched] = np.minimum(born[touched], time), time
    entered = {step.start: time for time, step in enumerate(steps, 1) if step.operation == "loop"}
    for time, step in enumerate(steps, 1):
        if step.operation == "repeat":
            # What a loop reads from outside must outlast its final pass.
            begin = entered[step.operands[1][0]]
            dies[(born <= begin) & (begin < dies) & (dies < time)] = time

    places = np.full(len(starts), -1)
    computed = np.flatnonzero(~fixed[starts])
    for run in computed[np.argsort(-sizes[computed], kind="stable")]:
        rivals = np.flatnonzero((places >= 0) & (born <= dies[run]) & (born[run] <= dies))
        place = 0
        for rival in rivals[np.argsort(places[rivals])]:
            if place + sizes[run] <= places[rival]:
                break
            place = max(place, places[rival] + sizes[rival])
        places[run] = place
    return np.where(fixed, -1, (places - starts)[owner] + np.arange(program.size))
