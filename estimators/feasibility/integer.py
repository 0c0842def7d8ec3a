"""Integer decisions: round, and move to the nearest feasible point where that is not enough."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from estimators.feasibility.base import Feasibility, Layer, Outcome, Proposal, Restored, take
from estimators.feasibility.closed_form import BoxLayer
from estimators.feasibility.polytope import PolytopeLayer
from estimators.feasibility.search.linearization import usual_sizes
from estimators.feasibility.search.nonlinear import Resolver, fastest_resolver
from estimators.feasibility.search.pieces import distances
from estimators.feasibility.search.program import balanced, lay_out
from estimators.feasibility.search.rows import Rows
from estimators.feasibility.search.validation import SOLVED_ROWS, held_rows
from estimators.rounding import as_rounding
from estimators.task.networks import outputs_of
from estimators.task.parameter_model import estimates
from estimators.task.task import Task
from ltof_gym import ops
from ltof_gym.solvers.native.active_set import MAX_FACES
from ltof_gym.solvers.native.tableau import Tableau, far_bound
from ltof_gym.structure import QuadraticCost, as_sparse

#: The pivots that a row's repair may spend on coming nearer, once it is feasible.
REPAIR_BUDGET = 300
#: 80 MB. Past this, copying the tableau for each row costs as much as the solver would.
MAX_ENTRIES = 10_000_000


class Repair(Feasibility):
    """Round the integers, and replace an infeasible row by a nearby feasible one.

    A short branch and bound looks for it; the reference solver is the last resort. Where the
    parameters are known, or their mean is enough, the solver then finds the best continuous part,
    and the integers too if the rounded ones miss the estimator's `target_gap`.
    """

    def build(self, task: Task) -> Layer:
        return RepairLayer(task)


class RoundedLayer(Layer):
    """`forward` rounds the integers, and `finish` makes the result feasible."""

    rounds = True

    def __init__(self, task: Task, relaxation: Layer) -> None:
        super().__init__(task)
        problem, whole = task.problem, task.problem.integrality
        self.relaxation, self.box = relaxation, BoxLayer(task)
        self.integers = np.flatnonzero(whole)
        self.order = np.where(whole, len(whole) + np.cumsum(whole) - 1, np.arange(len(whole)))
        self.least = np.ceil(problem.lower[whole])
        self.most = np.floor(problem.upper[whole])
        self.centre, self.scale = task.units.centre, task.units.scale
        # Each integer is a whole part and a binary step, so one layer serves any range.
        levels = [[0, 1]] * len(self.integers)
        recipe = as_rounding(task.rounding)
        self.rounding = recipe.build(levels, len(whole)).double() if levels else None

    def rounded(self, x: Tensor) -> Tensor:
        """`x` with its integers rounded, by a step that carries a gradient."""
        if self.rounding is None:
            return x
        relaxed, most = x[:, self.integers], ops.like(self.most, x)
        base = relaxed.detach().floor().minimum(most - 1).maximum(ops.like(self.least, x))
        features = (x - ops.like(self.centre, x)) / ops.like(self.scale, x)
        steps = self.rounding(relaxed - base, features)
        return torch.cat([x, (base + steps).minimum(most)], 1)[:, self.order]

    def forward(self, x: Tensor, params: Tensor | None) -> Tensor:
        return self.rounded(self.box(x, params))

    @torch.no_grad()
    def propose(self, model: nn.Module, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rounded and the raw decisions of a trained network."""
        raw = outputs_of(model, X)
        return self(raw, None).numpy(), raw.numpy()

    def relaxed(self) -> Layer:
        return self.relaxation

    def restore(self, x: np.ndarray, params: np.ndarray | None) -> Restored:
        return self.finish(Proposal(x, x, params))

    def project(self, x: Tensor, params: Tensor | None) -> Tensor:
        return self.relaxation.project(x, params)


class RepairLayer(RoundedLayer):
    """Repair looks for the feasible point nearest to the relaxed decision, by absolute changes."""

    def __init__(self, task: Task) -> None:
        problem, units = task.problem, task.units
        linear, n = task.region, problem.n_variables
        projects = linear.n_rows and 0 < task.region.n_faces <= MAX_FACES
        super().__init__(task, PolytopeLayer(task) if projects else BoxLayer(task))
        self.exact = not task.n_restorable
        self.tableau = None
        self.resolver: Resolver | None = None
        if linear.n_rows and (linear.n_rows + n) * 2 * n <= MAX_ENTRIES:
            example, sizes = np.append(units.params[0], units.optima[0]), usual_sizes(task)
            width = len(example)
            equal, at_most = (Rows.of(p, width) for p in (linear.equalities, linear.inequalities))
            region = replace(linear, equalities=equal, inequalities=at_most)
            nearness = [distances(1 / units.scale, width)]
            program = lay_out(region, no_cost(n, width), nearness, problem.tolerance)
            far = far_bound(sizes, problem.integrality)
            self.tableau = Tableau(balanced(program, sizes, example), example, far)

    @property
    def reads_estimate(self) -> bool:  # type: ignore[override]
        return self.resolver is not None

    def calibrated(self, task: Task, model: nn.Module) -> Layer:
        # A gap has a meaning only where the solver's plan for the estimate is the right one.
        measurable = task.known or task.problem.mean_suffices
        if not (measurable and len(self.integers)) or task.target_gap == np.inf:
            return self
        rows, layer = held_rows(task)[:SOLVED_ROWS], copy.copy(self)
        params = estimates(task, rows)
        restored = self.finish(Proposal(*self.propose(model, task.X[rows]), params))
        layer.resolver = fastest_resolver(task, restored, params)
        layer.exact = self.exact and layer.resolver is None
        return layer

    def finish(self, proposal: Proposal) -> Restored:
        restored, params = self._repaired(proposal), proposal.params
        return (
            self.resolver.improve(restored, params)
            if self.resolver and params is not None
            else restored
        )

    def _repaired(self, proposal: Proposal) -> Restored:
        x, raw, params = proposal
        outcome = np.full(len(x), Outcome.NETWORK, np.int8)
        rows = np.flatnonzero(self.infeasible(x, params))
        if not len(rows):
            return Restored(x, outcome)
        given, guesses = take(params, rows), x[rows]
        known = None if given is None else torch.tensor(given)
        x[rows] = self.project(torch.tensor(raw[rows]), known).numpy()
        if self.tableau is not None:
            sides = self.placeholder.repeat(len(rows), 0) if given is None else given
            inputs = np.hstack([sides, x[rows]])
            found = self.tableau.solve(inputs, guesses, REPAIR_BUDGET).x[:, : x.shape[1]]
            feasible = ~self.infeasible(found, given)
            x[rows[feasible]], outcome[rows[feasible]] = found[feasible], Outcome.RESTORED
            rows = rows[~feasible]
        self.ask_solver(x, params, rows, outcome)
        return Restored(x, outcome)


def no_cost(n_variables: int, n_parameters: int) -> QuadraticCost:
    """The cost that is zero everywhere."""
    return QuadraticCost(None, np.zeros(n_variables), as_sparse((n_variables, n_parameters)))
