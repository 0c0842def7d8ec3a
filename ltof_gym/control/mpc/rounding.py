"""From a relaxed plan to an admissible one: round, solve again, and try local changes."""

import time
from collections.abc import Iterable

import numpy as np

from ltof_gym.control.mpc.plan import Plan, Planner
from ltof_gym.control.mpc.program import HorizonProgram
from ltof_gym.control.mpc.schedules import Schedule, Schedules

#: The rounds of local changes, each of which takes the best of a schedule's neighbours.
MAX_CHANGES = 4
#: The blocks of steps that are rounded together where switching is costly or slow.
BLOCKS = (2, 4, 8)


class RelaxAndRound:
    """A planner with whole integers, around one that relaxes them."""

    def __init__(self, program: HorizonProgram, planner: Planner, seconds: float) -> None:
        self.program, self.planner, self.seconds = program, planner, seconds

    def forget(self) -> None:
        """Make the next solve independent of the earlier ones."""
        self.planner.forget()

    def __call__(self, p: np.ndarray, fixed: np.ndarray | None = None, soft: bool = True) -> Plan:
        """The best plan found, as for `Planner`. It chooses all the integers itself."""
        program, actions = self.program, self.program.system.actions
        self.p, self.deadline, relaxed = p, time.perf_counter() + self.seconds, self.planner(p)
        if relaxed.variables is None or relaxed.status == "time_limit":
            return relaxed
        schedules = self.schedules = Schedules(actions, p[program.layout.memory_columns])
        wanted = program.decode(relaxed.variables)[:, actions.n_inputs :].T.tolist()
        nearest = schedules.nearest(wanted)
        if relaxed.status == "optimal" and np.abs(np.subtract(nearest, wanted)).max() < 1e-7:
            return relaxed
        starts = [schedules.summed_up(wanted), nearest]
        if schedules.memory:
            starts += [schedules.summed_up(wanted, block) for block in BLOCKS]
            starts.append(schedules.unchanged(program.horizon))
        if relaxed.status != "infeasible":
            if (best := self._search(starts, program.horizon, False)).variables is not None:
                return best
            # A plan that rides on a limit has to be rounded to one side of it.
            sided = [schedules.summed_up(wanted, bias=bias) for bias in (0.999, -0.999)]
            if (best := self._search(sided, program.horizon, False)).variables is not None:
                return best
        # Failing that, the later steps stay relaxed.
        for violating in (True,) if relaxed.status == "infeasible" else (False, True):
            if (best := self._search(starts, 1, violating)).variables is not None:
                return best
        return relaxed._replace(status="time_limit" if self._is_late() else "failed")

    def _search(self, starts: list[Schedule], depth: int, soft: bool) -> Plan:
        """The best plan near `starts`, with the integers of the first `depth` steps fixed."""
        tried: dict[Schedule, Plan] = {}

        def best_after(schedules: Iterable[Schedule]) -> Schedule:
            for schedule in schedules:
                schedule = tuple(column[:depth] for column in schedule)
                if schedule not in tried and not (tried and self._is_late()):
                    tried[schedule] = self.planner(self.p, np.array(schedule).T, soft)
            return min(tried, key=lambda key: _rank(tried[key]))

        best = best_after(starts)
        # A change that merely makes a long schedule feasible is seldom a good one.
        for _ in range(MAX_CHANGES if depth == 1 or tried[best].variables is not None else 0):
            if best == (best := best_after(self.schedules.neighbours(best))):
                break
        return tried[best]

    def _is_late(self) -> bool:
        return time.perf_counter() > self.deadline


def _rank(plan: Plan) -> tuple[bool, float, float]:
    # Violations that differ only by a solver's noise leave the choice to the cost.
    return plan.variables is None, plan.violation and float(f"{plan.violation:.4g}"), plan.cost
