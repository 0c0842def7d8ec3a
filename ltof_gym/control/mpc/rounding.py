"""From a relaxed plan to an admissible one: round, solve again, and try local changes."""

import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator

import numpy as np

from ltof_gym.control.mpc.plan import Plan, Planner
from ltof_gym.control.mpc.program import HorizonProgram

#: A plan whose first action has changed this often is taken as it is.
MAX_CHANGES = 3
#: A level for each step, for each integer input.
Schedule = tuple[tuple[float, ...], ...]


class RelaxAndRound:
    """A planner with whole integers, around one that relaxes them.

    It starts from sum-up rounding (Sager, 2009), from the nearest levels and from leaving the
    equipment as it is. Only the first action is applied, so the local changes are to that.
    """

    def __init__(self, program: HorizonProgram, planner: Planner, seconds: float) -> None:
        self.program, self.planner, self.seconds = program, planner, seconds
        self.actions, self.forget = program.system.actions, planner.forget
        self.levels = [values.tolist() for values in self.actions.levels]

    def __call__(self, p: np.ndarray, fixed: None = None, soft: bool = True) -> Plan:
        """See `Planner`."""
        self.deadline, relaxed = time.perf_counter() + self.seconds, self.planner(p)
        if relaxed.variables is None or relaxed.status == "time_limit":
            return relaxed
        n, self.p = self.actions.n_inputs, p
        self.memory = p[self.program.layout.memory_columns].tolist()
        wanted = self.program.decode(relaxed.variables)[:, n:].T.tolist()
        nearest = self._rounded(wanted, 0.0)
        if np.abs(np.subtract(nearest, wanted)).max() < 1e-7 and relaxed.status != "local":
            return relaxed
        starts = [self._rounded(wanted, 1.0), nearest]
        if self.memory:
            previous = self.memory[n : len(self.actions.names)]
            starts.append(self._rounded([[value] * len(wanted[0]) for value in previous], 0.0))
        # Where no rounded schedule keeps the limits, the later steps stay relaxed.
        searches = [(len(wanted[0]), False), (1, False)] * (relaxed.status != "infeasible")
        for depth, violating in [*searches, (1, True)]:
            if (best := self._search(starts, depth, violating)).variables is not None:
                return best
        late = time.perf_counter() > self.deadline
        return relaxed._replace(status="time_limit" if late else "failed")

    def _search(self, starts: list[Schedule], depth: int, soft: bool) -> Plan:
        """The best plan near `starts`, with the integers of the first `depth` steps fixed."""
        tried: dict[Schedule, Plan] = {}

        def best_after(schedules: Iterable[Schedule]) -> Schedule:
            for schedule in schedules:
                schedule = tuple(column[:depth] for column in schedule)
                if schedule not in tried and (not tried or time.perf_counter() < self.deadline):
                    tried[schedule] = self.planner(self.p, np.array(schedule).T, soft)
            return min(tried, key=lambda key: _rank(tried[key]))

        best = best_after(starts)
        for _ in range(MAX_CHANGES):
            if best == (best := best_after(self._neighbours(best))):
                break
        return tried[best]

    def _neighbours(self, schedule: Schedule) -> Iterator[Schedule]:
        """Schedules whose first step has one input a level up or down."""
        for index, (column, levels) in enumerate(zip(schedule, self.levels, strict=True)):
            now, place = column[0], levels.index(column[0])
            run = next((k for k, value in enumerate(column) if value != now), len(column))
            for level in levels[max(place - 1, 0) : place + 2]:
                # For one step; until the next switch; or in exchange for a later step.
                changes = [(level, *column[1:]), (*[level] * run, *column[run:])]
                if level in column[1:]:
                    later = column.index(level, 1)
                    changes.append((level, *column[1:later], now, *column[later + 1 :]))
                for changed in changes if level != now else ():
                    own = self._column(index, changed, 0.0) if self.memory else changed
                    yield (*schedule[:index], own, *schedule[index + 1 :])

    def _rounded(self, wanted: list[list[float]], carry: float) -> Schedule:
        return tuple(self._column(index, column, carry) for index, column in enumerate(wanted))

    def _column(self, index: int, wanted: Iterable[float], carry: float) -> tuple[float, ...]:
        """The nearest levels within ramps and dwell times, making up `carry` of each miss."""
        actions, levels, column, owed = self.actions, self.levels[index], [], 0.0
        own, off = actions.n_inputs + index, levels[0]
        ramp, dwell = (
            actions.ramp_limits[own] * (1 + 1e-6),
            (actions.min_off[index], actions.min_on[index]),
        )
        level = min(levels, key=lambda v: abs(v - self.memory[own])) if self.memory else off
        timer = self.memory[len(actions.names) + index] if actions.has_dwell else 0.0
        for target in wanted:
            target, was_on, allowed = target + owed, level != off, levels
            if timer > 0.5 or ramp < np.inf:
                near = (v for v in levels if abs(v - level) <= ramp)
                allowed = [v for v in near if timer <= 0.5 or (v != off) == was_on]
            above = min(bisect_left(allowed, target), len(allowed) - 1)
            below = allowed[max(above - 1, 0)]
            level = below if target - below <= allowed[above] - target else allowed[above]
            timer = timer - 1 if (level != off) == was_on else dwell[level != off] - 1
            owed = carry * (target - level)
            column.append(level)
        return tuple(column)


def _rank(plan: Plan) -> tuple[bool, float, float]:
    # Violations that differ only by a solver's noise leave the choice to the cost.
    return plan.variables is None, float(f"{plan.violation:.4g}"), plan.cost
