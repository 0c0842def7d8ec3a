"""Integer decisions: round, and move to the nearest feasible point where that is not enough."""

import numpy as np
import torch
from torch import Tensor

from estimators.feasibility.base import Feasibility, Layer, Outcome, take
from estimators.feasibility.closed_form import BoxLayer
from estimators.feasibility.polytope import PolytopeLayer
from estimators.feasibility.search.linearization import usual_sizes
from estimators.feasibility.search.pieces import distances
from estimators.feasibility.search.program import Region, SearchProgram
from estimators.feasibility.search.rows import Rows
from estimators.rounding import as_rounding
from estimators.task.task import Task
from ltof_gym import ops
from ltof_gym.solvers.native.active_set import MAX_FACES

#: The pivots that a row's repair may spend on coming nearer, once it is feasible.
REPAIR_BUDGET = 300


class Repair(Feasibility):
    """Round the integers, and replace an infeasible row by a nearby feasible one.

    A short branch and bound looks for it; the reference solver is the last resort.
    """

    def build(self, task: Task) -> Layer:
        return RepairLayer(task)


class RoundedLayer(Layer):
    """`forward` gives the rounded decision, and beside it the raw one unless the layer is exact."""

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
        rounded = self.rounded(self.box(x, params))
        return rounded if self.exact else torch.cat([rounded, x], 1)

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
        self.program = None
        if linear.n_rows and SearchProgram.fits(linear.n_rows, n, n, 1):
            example = np.hstack([units.params[:1], units.optima[:1]])
            width = example.shape[1]
            rows = (Rows.of(part, width) for part in (linear.inequalities, linear.equalities))
            region = Region(problem.lower, problem.upper, problem.integrality, *rows)
            nearness = [distances(1 / units.scale, width)]
            self.program = SearchProgram(
                region, nearness, usual_sizes(task), np.zeros((1, n)), example
            )

    def restore(self, x: np.ndarray, params: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        x, raw = (np.array(part) for part in np.hsplit(x, 2))
        outcome = np.full(len(x), Outcome.NETWORK, np.int8)
        rows = np.flatnonzero(self.infeasible(x, params))
        if not len(rows):
            return x, outcome
        given, guesses = take(params, rows), x[rows]
        known = None if given is None else torch.tensor(given)
        x[rows] = self.project(torch.tensor(raw[rows]), known).numpy()
        if self.program is not None:
            sides = self.placeholder.repeat(len(rows), 0) if given is None else given
            inputs = np.hstack([sides, x[rows]])
            found = self.program.solve(0 * guesses, inputs, guesses, REPAIR_BUDGET).x
            mended = ~self.infeasible(found, given)
            x[rows[mended]], outcome[rows[mended]] = found[mended], Outcome.RESTORED
            rows = rows[~mended]
        self.ask_solver(x, params, rows, outcome)
        return x, outcome
