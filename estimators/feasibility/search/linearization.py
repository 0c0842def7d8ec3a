"""Whether a task can be searched as a linear program, and the program that stands for it."""

from dataclasses import dataclass

import numpy as np

from estimators.feasibility.search.pieces import LEVELS, TANGENTS, Pieces, expected_excess, tangents
from estimators.feasibility.search.program import Region, SearchProgram
from estimators.feasibility.search.rows import Rows, read_rows
from estimators.task.task import Task
from ltof_gym.problems import CvxpyProblem, Problem
from ltof_gym.structure import LinearConstraints, QuadraticCost


@dataclass(eq=False)
class Linearization:
    """A task as matrices. Its first variables are the task's; others stand above maxima.

    Attributes
    ----------
    region : Region
        The constraints that can be checked when deciding.
    cost : QuadraticCost
    sizes : ndarray
        The usual magnitude of each variable.
    priced : Rows
        Rows that hold unknown parameters: further constraints, and hinges in the cost.
    prices : ndarray of shape (2, n_priced)
        What a unit below each right side costs, and a unit above.
    """

    region: Region
    cost: QuadraticCost
    sizes: np.ndarray
    priced: Rows
    prices: np.ndarray

    @classmethod
    def of(cls, task: Task) -> "Linearization | None":
        """The task's matrices, or `None` if they don't describe it or are too large."""
        problem = form = task.problem
        hinges = LinearConstraints.none(problem.n_variables)
        if isinstance(problem, CvxpyProblem):
            rest, hinges = (problem, hinges) if task.known else problem.split_hinges()
            form = rest.lifted
        cost, n = form.quadratic_cost, form.n_variables
        if cost is None or not SearchProgram.fits(
            sum(map(len, form.uncertain_constraints)), n, 0, 0
        ):
            return None
        sizes = _lifted_sizes(form.linear_inequalities.dense_matrix, usual_sizes(task))
        rows = _all_rows(form, sizes, task)
        if rows is None:
            return None
        checked = [part.select(~part.uncertain | task.known, n) for part in rows]
        priced = [Rows.of(hinges, problem.n_parameters)]
        prices = np.outer([0.0, 1.0], np.ones(len(hinges)))
        if unknown := sum(map(len, rows)) - sum(map(len, checked)):
            own = _all_rows(problem, sizes[: problem.n_variables], task)
            # Any further uncertain row belongs to a term whose expectation is not known here.
            if own is None or sum(part.uncertain.sum() for part in own) != unknown:
                return None
            priced += own
            above = task.prices[: sum(map(len, own))]
            below = above * np.repeat([0.0, 1.0], [len(part) for part in own])
            prices = np.hstack([prices, [below, above]])
        stacked = Rows.stack(priced)
        curves = stacked.uncertain.sum() + (
            0 if cost.hessian is None else cost.dense_hessian.any(0).sum()
        )
        if not SearchProgram.fits(
            sum(map(len, checked)), n, curves, max(len(LEVELS), len(TANGENTS))
        ):
            return None
        region = Region(form.lower, form.upper, form.integrality, *checked)
        kept = stacked.uncertain
        return cls(region, cost, sizes, stacked.select(kept, n), prices[:, kept])

    def program(self, task: Task, estimates: np.ndarray) -> SearchProgram:
        """The program, with margins that follow from the errors of `estimates`."""
        optima = task.units.optima
        optima = np.pad(optima, ((0, 0), (0, len(self.sizes) - optima.shape[1])))
        pieces: list[Pieces] = []
        if self.cost.hessian is not None:
            pieces.append(tangents(self.cost.dense_hessian, optima, self.sizes, estimates.shape[1]))
        if len(self.priced):
            pieces.append(expected_excess(self.priced, self.prices, optima, estimates, task.y))
        typical = estimates.mean(0, keepdims=True)
        return SearchProgram(
            self.region, pieces, self.sizes, self.cost.linear_term(typical), typical
        )


def usual_sizes(task: Task) -> np.ndarray:
    """The usual magnitude of each variable."""
    return np.maximum(np.abs(task.units.optima).max(0), task.units.scale)


def _all_rows(problem: Problem, sizes: np.ndarray, task: Task) -> list[Rows] | None:
    """The inequalities and the equalities, if all are linear in the decision."""
    first = read_rows(problem.linear_inequalities, problem.inequalities, sizes, task.units.params)
    second = read_rows(problem.linear_equalities, problem.equalities, sizes, task.units.params)
    return None if first is None or second is None else [first, second]


def _lifted_sizes(matrix: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`sizes`, and for each further variable the size of the terms in its rows."""
    own, further = np.hsplit(np.abs(matrix), [len(sizes)])
    terms = (own * sizes).max(1, initial=0.0)[:, None] / np.where(further > 0, further, np.inf)
    largest = terms.max(0, initial=0.0)
    return np.concatenate([sizes, np.where(largest > 0, largest, largest.max(initial=0.0) or 1.0)])
