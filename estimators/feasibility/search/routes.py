"""The ways from a row of parameters, and the network's guess, to a decision."""

import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimators.feasibility.base import Outcome
from ltof_gym._core.specification import Specification
from ltof_gym.solvers.checked import solve_checked
from ltof_gym.solvers.diving import Bases, Relaxation
from ltof_gym.solvers.instance import DEFAULT_LIMITS, Limits
from ltof_gym.solvers.native.neighborhoods import Neighborhoods
from ltof_gym.solvers.native.parametric import Data, Found, ParametricProgram
from ltof_gym.solvers.native.tableau import Tableau
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.solvers.quadratic import quadratic_solver
from ltof_gym.structure import QuadraticCost


class Guess(NamedTuple):
    """The network's decisions, rounded and raw. With no network they have no columns."""

    x: np.ndarray
    raw: np.ndarray

    @classmethod
    def none(cls, rows: int) -> Guess:
        return cls(np.empty((rows, 0)), np.empty((rows, 0)))

    def take(self, rows: int | slice | np.ndarray) -> Guess:
        return Guess(self.x[rows], self.raw[rows])

    def confident(self, integer: np.ndarray, data: Data, share: float) -> np.ndarray:
        """For one row, that share of the integers which lie nearest to a whole value, or beyond."""
        columns = np.flatnonzero(integer[: len(self.x)])
        raw = self.raw[columns]
        inside = raw.clip(data.lower[columns], data.upper[columns])
        doubt = np.abs(inside - self.x[columns]) - np.abs(raw - inside)
        return columns[np.argsort(doubt, kind="stable")[: round(share * len(columns))]]


class Route(Specification, ABC):
    """Finds a decision whose continuous part is optimal for its integers. ``str`` describes it."""

    outcome = Outcome.RESTORED

    @abstractmethod
    def solve(self, params: np.ndarray, guess: Guess) -> Found:
        """The best point found for each row."""


class RowRoute(Route):
    """A route that takes one row at a time."""

    @abstractmethod
    def solve_one(self, params: np.ndarray, guess: Guess) -> tuple[np.ndarray, float]:
        """One row's point, or NaN, and the work done."""

    def solve(self, params: np.ndarray, guess: Guess) -> Found:
        rows = (self.solve_one(row, guess.take(index)) for index, row in enumerate(params))
        x, work = map(np.array, zip(*rows, strict=True))
        return Found(x, np.zeros(len(x), bool), work)


@dataclass(eq=False)
class Branching(Route):
    """Our own branch and bound, from the guess, for about `budget` pivots."""

    tableau: Tableau
    budget: int

    def __str__(self) -> str:
        return f"search: {self.budget:,} pivots"

    def solve(self, params: np.ndarray, guess: Guess) -> Found:
        return self.tableau.solve(params, guess.x, self.budget)


@dataclass(eq=False)
class Diving(RowRoute):
    """Fix a `share` of the integers as guessed, dive on the rest, then improve by neighborhoods.

    A guess is now and then far off. So unless it leads to within `gap` of the relaxation's cost,
    a dive without it is tried too.
    """

    bases: Bases
    share: float = 0.0
    neighborhoods: Neighborhoods | None = None
    upward: bool = True
    gap: float = 0.0

    def __str__(self) -> str:
        text = ("search: dive" if self.upward else "search: dive by cost") + _fixing(self.share)
        size = self.neighborhoods and self.neighborhoods.size
        return f"{text}, neighborhoods of {size}" if size else text

    def solve_one(self, params: np.ndarray, guess: Guess) -> tuple[np.ndarray, float]:
        program, relaxation = self.bases.program, self.bases.relaxation(params)
        data, integers = relaxation.data, relaxation.integers
        if not relaxation.solve() or (point := self._dive(relaxation, guess)) is None:
            return np.full(len(program.integer), np.nan), relaxation.work
        x = program.decision(point, data)
        work = self.neighborhoods.improve(point, data) if self.neighborhoods else 0.0
        if (work or np.isnan(x[0])) and relaxation.fix(integers, np.rint(point[integers])):
            x = program.decision(relaxation.point(), data)
        return x, work + relaxation.work

    def _dive(self, relaxation: Relaxation, guess: Guess) -> np.ndarray | None:
        costs, points = relaxation.data.costs, []
        fixed = guess.confident(self.bases.program.integer, relaxation.data, self.share)
        if len(fixed):
            bound = costs @ relaxation.point()
            if relaxation.fix_leading(fixed, guess.x[fixed]):
                points.append(point := relaxation.dive(guess.x, self.upward))
                if point is not None and costs @ point - bound <= self.gap * abs(bound):
                    return point
            relaxation.release(relaxation.integers)
        if not len(fixed) or relaxation.solve():
            points.append(relaxation.dive(guess.x, self.upward))
        return min((x for x in points if x is not None), key=costs.dot, default=None)


@dataclass(eq=False)
class Solving(RowRoute):
    """HiGHS or SCIP until its bound is within `gap` times `size`, a typical cost.

    It starts from the point of another route. A `share` of the integers is fixed beforehand,
    wherever that point agrees with the guess.
    """

    program: ParametricProgram
    gap: float
    size: float
    share: float = 0.0
    start: Route | None = None
    nodes: int = DEFAULT_LIMITS.nodes
    seconds: float = DEFAULT_LIMITS.seconds
    outcome = Outcome.SOLVER

    def __str__(self) -> str:
        return f"solver: gap {100 * self.gap:.2g}%" + _fixing(self.share)

    def solve_one(self, params: np.ndarray, guess: Guess) -> tuple[np.ndarray, float]:
        program, data, start, work = self.program, self.program.at(params), None, 0.0
        fixed = guess.confident(program.integer, data, self.share)
        if self.start is not None:
            found = self.start.solve(params[None], Guess(guess.x[None], guess.raw[None]))
            if np.isfinite(found.x[0, 0]):
                start = found.x[0, : len(program.integer)]
                fixed = fixed[start[fixed] == guess.x[fixed]]
            work = found.work[0]
        limits = Limits(self.seconds, 0.0, self.nodes, self.gap * self.size / data.cost_unit)
        x, spent = _solve(program, data.fixing(fixed, guess.x[fixed]), limits, start)
        x, more = _with_best_continuous_part(program, data, x)
        return x, work + spent + more


@dataclass(eq=False)
class Polished(Route):
    """The integers that `route` finds on tangents, with the continuous part of the true cost.

    `given_integers` is that part's program, if it has a fixed matrix and bounds, since that is
    solved in microseconds. Its parameters are the problem's and then the integers.
    """

    route: Route
    program: ParametricProgram
    given_integers: tuple[Polyhedron, QuadraticCost] | None

    def __str__(self) -> str:
        return str(self.route)

    @cached_property
    def _per_thread(self) -> threading.local:
        return threading.local()

    def solve(self, params: np.ndarray, guess: Guess) -> Found:
        program, (x, proven, work) = self.program, self.route.solve(params, guess)
        x, free = x[:, : len(program.integer)], ~program.integer
        for row in np.flatnonzero(np.isfinite(x[:, 0]) & free.any()):
            if self.given_integers is None:
                x[row], more = _with_best_continuous_part(program, program.at(params[row]), x[row])
            else:
                own = vars(self._per_thread)
                if "solver" not in own:
                    own["solver"] = quadratic_solver(*self.given_integers)
                part, status = own["solver"](np.append(params[row], x[row, ~free]))
                x[row, free], more = part if status == "optimal" else np.nan, 50
            work[row] += more
        x[np.isnan(x).any(1)] = np.nan
        return Found(x, np.zeros_like(proven), work)


def solve_surely(
    route: Route, fallback: Route, params: np.ndarray, guess: Guess
) -> tuple[Found, np.ndarray]:
    """The route's points, with the fallback's in the rows where it found none, and those rows."""
    found = route.solve(params, guess)
    failed = np.isnan(found.x[:, 0]).nonzero()[0]
    if len(failed) and route is not fallback:
        x, _, work = fallback.solve(params[failed], guess.take(failed))
        found.x[failed, : x.shape[1]] = x
        found.work[failed] += work
    return found, failed


def _solve(
    program: ParametricProgram,
    data: Data,
    limits: Limits = DEFAULT_LIMITS,
    start: np.ndarray | None = None,
) -> tuple[np.ndarray, float]:
    """The best point that a general solver finds, or NaN, and the work done."""
    instance, sizes = program.instance(data), program.sizes
    free = instance.box[0] < instance.box[1]
    searches = (free & program.integer).any()
    if not searches:
        instance = instance.with_integers_at(instance.box[0].clip(-1e300))
    answer = solve_checked(instance, limits, None if start is None else start / sizes)
    # An iteration of a search comes with cuts, heuristics and probing.
    work = 1_000 + 10 * free.sum() + answer.work * (100 if searches else 10)
    x = np.full(len(sizes), np.nan) if answer.x is None else instance.snapped(answer.x)
    return x * sizes, work


def _with_best_continuous_part(
    program: ParametricProgram, data: Data, x: np.ndarray
) -> tuple[np.ndarray, float]:
    integers = np.flatnonzero(program.integer)
    if np.isnan(x[0]) or len(integers) in (0, len(x)):
        return x, 0.0
    best, work = _solve(program, data.fixing(integers, x[integers]))
    return (x if np.isnan(best[0]) else best), work


def _fixing(share: float) -> str:
    return f", {share:.0%} fixed" if share else ""
