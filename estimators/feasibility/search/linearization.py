"""Whether a task can be searched as a linear program, and the programs that stand for it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from estimators.feasibility.search.pieces import Pieces, expected_excess, square_root, tangents
from estimators.feasibility.search.program import balanced, lay_out
from estimators.feasibility.search.rows import Rows, all_rows
from estimators.task.task import Task, once_per_task
from ltof_gym.problems import CvxpyProblem
from ltof_gym.solvers.equilibration import largest_terms
from ltof_gym.solvers.native.parametric import ParametricProgram
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.structure import LinearConstraints, QuadraticCost, as_sparse


class Programs(NamedTuple):
    """A task's program, and the linear one in which tangents stand for a quadratic cost.

    The variables of `exact` are the first of `linear`'s.
    """

    exact: ParametricProgram
    linear: ParametricProgram


@dataclass(eq=False)
class Linearization:
    """A task as matrices. Its first variables are the task's; others stand above maxima.

    Attributes
    ----------
    region : Polyhedron
        The constraints that can be checked when deciding, as `Rows`.
    cost : QuadraticCost
    factor : sparse array or None
        The square root of the cost's Hessian.
    sizes : ndarray
        The usual magnitude of each variable.
    priced : Rows
        Rows that hold unknown parameters: further constraints, and hinges in the cost.
    prices : ndarray of shape (2, n_priced)
        What a unit below each right side costs, and a unit above.
    """

    region: Polyhedron
    cost: QuadraticCost
    factor: Any
    sizes: np.ndarray
    priced: Rows
    prices: np.ndarray

    def programs(self, task: Task, estimates: np.ndarray) -> Programs:
        """The programs, with margins that follow from the errors of `estimates`."""
        optima, typical, pieces = task.units.optima, estimates.mean(0), list[Pieces]()
        optima = np.pad(optima, ((0, 0), (0, len(self.sizes) - optima.shape[1])))

        def program(cost: QuadraticCost) -> ParametricProgram:
            laid_out = lay_out(self.region, cost, pieces, task.problem.tolerance)
            return balanced(laid_out, self.sizes, typical)

        if len(self.priced):
            pieces.append(expected_excess(self.priced, self.prices, optima, estimates, task.y))
        exact = program(self.cost)
        if self.factor is None:
            return Programs(exact, exact)
        pieces.append(tangents(self.factor, optima, self.sizes, len(typical)))
        return Programs(exact, program(replace(self.cost, hessian=None)))


@once_per_task
def linearization(task: Task) -> Linearization | None:
    """The task's matrices, or `None` if matrices don't describe it."""
    problem = form = task.problem
    hinges = LinearConstraints.none(problem.n_variables)
    if isinstance(problem, CvxpyProblem):
        rest, hinges = (problem, hinges) if task.known else problem.split_hinges()
        form = rest.lifted
    cost, n, n_unknown = form.quadratic_cost, form.n_variables, problem.n_parameters - task.n_known
    if cost is None or (rows := all_rows(form)) is None:
        return None
    inequalities, equalities = (part.select(~part.reading(n_unknown), n) for part in rows)
    region = Polyhedron(form.lower, form.upper, form.integrality, equalities, inequalities)
    priced = [Rows.of(hinges, problem.n_parameters)]
    prices = np.outer([0.0, 1.0], np.ones(len(hinges)))
    if unknown := sum(map(len, rows)) - region.n_rows:
        own = all_rows(problem)
        # Any further uncertain row belongs to a term whose expectation is not known here.
        if own is None or sum(part.reading(n_unknown).sum() for part in own) != unknown:
            return None
        priced += own
        above = task.prices[: sum(map(len, own))]
        below = above * np.repeat([0.0, 1.0], [len(part) for part in own])
        prices = np.hstack([prices, [below, above]])
    sizes, factor = _lifted_sizes(rows[0].sparse_matrix, usual_sizes(task)), None
    if cost.sparse_hessian.nnz and (factor := square_root(cost.sparse_hessian, sizes)) is None:
        return None
    kept = (stacked := Rows.stack(priced)).reading(n_unknown)
    return Linearization(region, cost, factor, sizes, stacked.select(kept, n), prices[:, kept])


def usual_sizes(task: Task) -> np.ndarray:
    """The usual magnitude of each variable."""
    return np.maximum(np.abs(task.units.optima).max(0), task.units.scale)


def _lifted_sizes(matrix: Any, sizes: np.ndarray) -> np.ndarray:
    """`sizes`, and for each further variable the size of the terms in its rows."""
    terms = largest_terms(as_sparse(matrix[:, : len(sizes)]), sizes)
    further = abs(matrix[:, len(sizes) :])
    further.data = 1 / further.data
    largest = largest_terms(as_sparse(further.T), terms)
    return np.concatenate([sizes, np.where(largest > 0, largest, largest.max(initial=0.0) or 1.0)])
