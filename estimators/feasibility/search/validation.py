"""Measuring a route's gap to the solver on validation rows."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimators.feasibility.search.routes import Guess, Route, solve_surely
from estimators.task.task import Task
from ltof_gym._core.parallel import progress
from ltof_gym.solvers.native.parametric import ParametricProgram

MIN_HELD, MAX_HELD = 16, 256
#: The solver takes this many rows: more within a second of work, fewer after a minute's.
SOLVED_ROWS, LEAST_WORK, MOST_WORK = 32, 1e6, 6e7
#: The rows after which a hopeless route is given up. The solver always takes these.
FIRST_ROWS = 6
#: A gap meets its target if it is this many standard errors below it.
STANDARD_ERRORS = 3
#: The solver that a route is measured against stops at this share of the target gap.
REFERENCE_SHARE = 0.2


class Gap(NamedTuple):
    """The summed excess cost over the summed size of the solver's, and its standard error."""

    mean: float
    error: float

    @classmethod
    def of(cls, excess: np.ndarray, sizes: np.ndarray) -> Gap:
        if not (len(excess) and np.isfinite(excess).all()):
            return cls(np.inf, 0.0)
        mean = excess.sum() / sizes.sum()
        spread = np.linalg.norm(excess - mean * sizes) / sizes.sum()
        return cls(float(mean), float(spread))

    def meets(self, target: float) -> bool:
        return self.mean + STANDARD_ERRORS * self.error <= target + 1e-7


class RouteTrial(NamedTuple):
    """A route, its gap, and its mean work for a row."""

    route: Route
    gap: Gap
    work: float


def held_rows(task: Task) -> np.ndarray:
    """The validation rows, and the last training rows too if those are few."""
    training, validation = task.indices
    rows = np.concatenate([validation[:MAX_HELD], training[::-1][:MIN_HELD]])
    rows = rows[np.sort(np.unique(rows, return_index=True)[1])]
    rows = rows[: max(MIN_HELD, min(len(validation), MAX_HELD))]
    # Any first few then span the whole period.
    return np.random.default_rng(0).permutation(rows)


def cost_sizes(task: Task, x: np.ndarray, params: np.ndarray) -> np.ndarray:
    """What a gap is a share of: the size of each row's cost, as the model states it."""
    return np.abs(task.problem.cost(x, params)) + 1e-9 * task.units.cost


@dataclass(eq=False)
class Reference:
    """The solver's costs in some held `rows`, and its mean work for one."""

    task: Task
    program: ParametricProgram
    rows: np.ndarray
    params: np.ndarray
    costs: np.ndarray
    sizes: np.ndarray
    work: float

    @classmethod
    def solved(
        cls, task: Task, program: ParametricProgram, params: np.ndarray, routes: list[Route]
    ) -> Reference:
        """Solve the first of `params`, each by the first of `routes` that proves its optimum."""
        points, work, end = list[np.ndarray](), 0.0, task.halfway()
        for row in progress(params[:, None], "solving validation rows"):
            enough = work > (LEAST_WORK if len(points) >= SOLVED_ROWS else MOST_WORK)
            if (enough and len(points) >= FIRST_ROWS) or (points and time.perf_counter() > end):
                break
            for route in routes:
                if (found := route.solve(row, Guess.none(1))).proven[0]:
                    break
            points.append(found.x[0])
            work += found.work[0]
        rows = np.flatnonzero(np.isfinite(points).all(1))
        x, params = np.array(points)[rows], params[rows]
        sizes = cost_sizes(task, x[:, : task.problem.n_variables], params)
        return cls(task, program, rows, params, program.cost(x, params), sizes, work / len(points))

    def trial(self, route: Route, fallback: Route, guess: Guess, most_work: float) -> RouteTrial:
        """Measure `route`, but stop early if it is far off the target or needs over `most_work`."""
        excess, work, guess = np.empty(0), np.empty(0), guess.take(self.rows)
        for row in progress(range(len(self.rows)), str(route)):
            params = self.params[row : row + 1]
            found = solve_surely(route, fallback, params, guess.take(np.array([row])))[0]
            cost = self.program.cost(found.x[:, : len(self.program.integer)], params)
            excess, work = np.append(excess, cost - self.costs[row]), np.append(work, found.work)
            gap = Gap.of(excess, self.sizes[: row + 1])
            most = self.task.target_gap
            unlikely = row >= FIRST_ROWS and (
                gap.mean - gap.error > most or work.mean() > most_work
            )
            beaten = excess.sum() > most * self.sizes.sum() or work.sum() > most_work * len(
                self.rows
            )
            if work.sum() > 1e5 and (unlikely or beaten or self.task.is_late()):
                # Too few rows to vouch for it.
                return RouteTrial(route, gap._replace(error=np.inf), work.mean())
        gap = Gap.of(excess, self.sizes)
        return RouteTrial(route, gap, work.sum() / max(len(work), 1))


def report_route(task: Task, route: str, gaps: dict[str, Gap], rows: int) -> None:
    """Put the chosen route and its gap in ``report_``; with known parameters, every gap."""
    task.report(route=route, gap=gaps[route].mean, target_gap=task.target_gap)
    if task.known:
        means = {name: gap.mean for name, gap in gaps.items()}
        task.report(metric="mean gap", validation=means, chosen=route, rows=rows)
