"""Choosing the fastest route that meets the target gap.

Routes are compared by their counted work, never by a clock, so a seed gives the same choice on
any machine and under any load.
"""

import time
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from estimators.feasibility.search.linearization import Linearization, linearization
from estimators.feasibility.search.routes import Branching, Diving, Guess, Polished, Route, Solving
from estimators.feasibility.search.validation import (
    FIRST_ROWS,
    REFERENCE_SHARE,
    SOLVED_ROWS,
    Gap,
    Reference,
    RouteTrial,
    cost_sizes,
    held_rows,
)
from estimators.task.parameter_model import estimates
from estimators.task.task import Task, once_per_task
from ltof_gym._core.settings import as_limit
from ltof_gym.solvers.diving import Bases
from ltof_gym.solvers.native.neighborhoods import Neighborhoods
from ltof_gym.solvers.native.tableau import Tableau, far_bound, pivot_work

#: Past this many entries, a sparse solver's pivot is faster than one on a dense tableau.
MAX_ENTRIES = 500_000
BUDGETS = (0, 30, 100, 300, 1_000, 3_000, 10_000, 30_000)
#: The integers in a neighborhood, and the pivots for it.
NEIGHBORHOODS = ((8, 300), (12, 1_000), (16, 3_000))
STORED_BASES = 32
#: Work that is too little to save on: a search this short runs for as long as it gains.
SHORT_WORK = 3_000
#: About the least work in which HiGHS or SCIP ends a search.
CALL_WORK = 30_000
#: Cutting a short search may add this share of the regret, plus this share of the target gap.
REGRET_SHARE, TARGET_SHARE = 0.003, 0.02
#: The solver that routes are measured against stops after this many nodes.
REFERENCE_NODES = 500


class Router:
    """Builds the routes of one task, and tries them on its held rows."""

    def __init__(self, task: Task, matrices: Linearization, estimates: np.ndarray) -> None:
        self.task, self.matrices, self.estimates = task, matrices, estimates
        self.exact, self.linear = matrices.programs(task, self.estimates)
        self.held, self.has_integers = held_rows(task), self.exact.integer.any()
        self.params = self.estimates[self.held]
        self.far = far_bound(matrices.sizes, matrices.region.integrality)
        self.is_small = np.prod(self.linear.pattern.shape, dtype=float) <= MAX_ENTRIES
        size = cost_sizes(task, task.units.optima, task.units.params).mean()
        gap, seconds = min(task.target_gap, 1.0), as_limit(task.problem.time_limit, "time_limit")
        self.fallback = Solving(self.exact, gap, float(size), seconds=seconds)

    @cached_property
    def tableau(self) -> Tableau:
        return Tableau(self.linear, self.estimates.mean(0), self.far)

    @cached_property
    def bases(self) -> Bases:
        return Bases(self.linear, self.estimates[self.task.indices[0][:STORED_BASES]])

    @cached_property
    def reference(self) -> Reference:
        task, fallback = self.task, self.fallback
        seconds = np.clip((task.halfway() - time.perf_counter()) / FIRST_ROWS, 1, fallback.seconds)
        gap = REFERENCE_SHARE * min(task.target_gap, 0.01)
        routes: list[Route] = [replace(fallback, gap=gap, nodes=REFERENCE_NODES, seconds=seconds)]
        if self.is_small and self.linear is self.exact:
            # Most small programs are proven in less time than a call into the solver takes.
            routes.insert(0, Branching(self.tableau, int(CALL_WORK / self._pivot_work)))
        return Reference.solved(task, self.exact, self.params, routes)

    def branching(self, budget: int) -> Route:
        """The search on the dense tableau."""
        return self._polished(Branching(self.tableau, budget))

    def trial(self, route: Route, guess: Guess, most_work: float = np.inf) -> RouteTrial:
        """The route's gap and work on the held rows, for which `guess` stands."""
        return self.reference.trial(route, self.fallback, guess, most_work)

    @cached_property
    def teacher(self) -> RouteTrial:
        """The route that labels rows for the network: a search that is near enough without it."""
        none = Guess.none(len(self.held))
        trials = self._searches(none, self._short_budgets[-1])
        return self._fastest(trials) or RouteTrial(
            self.fallback, Gap(np.nan, 0.0), self._solver_work
        )

    def trials(self, guess: Guess) -> tuple[RouteTrial, list[RouteTrial]]:
        """The fastest route that meets the target, and all that were tried."""
        trials = self._searches(guess, self._least_budget(guess) if self.is_small else 0)
        best = self._fastest(trials)
        slow = best is None or best.work > self._solver_work / 4
        if self.has_integers and slow:
            quick = (trial for trial in trials if trial.work < self.reference.work / 10)
            start = min(quick, key=lambda trial: trial.gap.mean, default=None)
            warm = replace(self.fallback, start=start and start.route)
            half = replace(warm, gap=warm.gap / 2)
            self._climb(trials, guess, (replace(half, share=share) for share in (0.9, 0.7, 0.4)), 1)
            self._climb(trials, guess, [replace(warm, gap=3 * warm.gap), warm], 2)
            # The solver proves its gap on each row, so it needs no margin for chance.
            whole = (trial for trial in trials if trial.route is warm)
            best = self._fastest(trials) or next(whole, None)
        return best or self.teacher, trials

    def _searches(self, guess: Guess, least_budget: int) -> list[RouteTrial]:
        trials: list[RouteTrial] = []
        if self.is_small:
            budgets = [budget for budget in BUDGETS if budget >= least_budget]
            self._climb(trials, guess, map(self.branching, budgets))
        if (best := self._fastest(trials)) is None or best.work > SHORT_WORK:
            self._dives(trials, guess)
        return trials

    def _dives(self, trials: list[RouteTrial], guess: Guess) -> None:
        """Try dives each way, the nearest with guessed integers fixed, then neighborhoods."""
        gaps: dict[Diving, float] = {}

        def attempt(dive: Diving) -> float:
            count = len(trials)
            self._climb(trials, guess, [self._polished(dive)])
            gaps[dive] = trials[-1].gap.mean if len(trials) > count else np.inf
            return gaps[dive]

        def nearest() -> Diving:
            return min(gaps, key=gaps.__getitem__)

        attempt(Diving(self.bases))
        if not self.has_integers:
            return
        attempt(Diving(self.bases, upward=False))
        for share in (0.7, 1.0) if guess.x.size else ():
            attempt(replace(nearest(), share=share, gap=self.fallback.gap))
        for size, budget in NEIGHBORHOODS:
            before, around = gaps[nearest()], Neighborhoods(self.linear, size, budget, self.far)
            if self._fastest(trials[-len(gaps) :]):
                return
            if attempt(replace(nearest(), neighborhoods=around)) > 0.75 * before:
                return

    def _climb(
        self, trials: list[RouteTrial], guess: Guess, routes: Iterable[Route], patience: float = 0.2
    ) -> None:
        """Try ever slower routes, until one meets the target or is no faster than the best.

        Until one has met it, a route may take `patience` times the reference's work.
        """
        for route in routes:
            if self.task.is_late() and (trials or not self.is_small):
                return
            best = self._fastest(trials)
            limit = best.work if best else max(patience * self.reference.work, CALL_WORK)
            trials.append(trial := self.trial(route, guess, limit))
            if trial.gap.meets(self.task.target_gap) or trial.work > limit:
                return

    def _fastest(self, trials: list[RouteTrial]) -> RouteTrial | None:
        met = (trial for trial in trials if trial.gap.meets(self.task.target_gap))
        return min(met, key=lambda trial: trial.work, default=None)

    def _polished(self, route: Route) -> Route:
        if self.linear is self.exact:
            return route
        region, simple = self.matrices.region, not len(self.matrices.priced)
        simple &= not (self.exact.matrix_varies or region.integrality.all())
        given = region.given_integers(self.matrices.cost) if simple else None
        return Polished(route, self.exact, given)

    @property
    def _solver_work(self) -> float:
        return max(self.reference.work, CALL_WORK)

    @property
    def _pivot_work(self) -> float:
        return pivot_work(*self.linear.pattern.shape)

    @property
    def _short_budgets(self) -> list[int]:
        return [b for b in BUDGETS if b <= 3_000 and b * self._pivot_work <= SHORT_WORK]

    def _least_budget(self, guess: Guess) -> int:
        """The least budget whose decisions are almost as cheap as the longest short search's."""
        task, params, budgets = self.task, self.params, self._short_budgets
        if not self.has_integers:
            return 0
        if len(params) < SOLVED_ROWS:
            # So few rows may all be easy ones.
            return min(budgets[-1], 1_000)
        n, truth, route = task.problem.n_variables, task.y[self.held], self.branching(budgets[-1])
        longest = route.solve(params, guess).x
        hindsight = longest if task.known else route.solve(truth, guess).x
        paid, least = (
            task.units.cost * task.priced_cost(torch.tensor(x[:, :n]), torch.tensor(truth)).numpy()
            for x in (longest, hindsight)
        )
        solved, costs = ~np.isnan(paid - least), self.exact.cost(longest, params)
        allowed = REGRET_SHARE * (paid - least).clip(0) + TARGET_SHARE * self.fallback.gap * abs(
            least
        )
        for budget in budgets[:-1]:
            x = self.branching(budget).solve(params, guess).x
            if (self.exact.cost(x, params) - costs)[solved].sum() <= allowed[solved].sum():
                return budget
        return budgets[-1]


@once_per_task
def router(task: Task) -> Router:
    """The task's `Router`, or a `ValueError` if matrices don't describe the task."""
    if (matrices := linearization(task)) is None:
        raise ValueError(
            "feasibility='search' needs linear constraints and a linear, piecewise-linear or "
            "quadratic cost. Use feasibility='auto'."
        )
    return Router(task, matrices, estimates(task))
