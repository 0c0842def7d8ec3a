"""Whether a task can be searched as a linear program, and the program that stands for it."""

from dataclasses import dataclass

import numpy as np

from ltof_gym.problems import Problem
from ltof_gym.problems.cvxpy_model import CvxpyProblem
from ltof_gym.problems.solving import polyhedron
from ltof_gym.structure import LinearConstraints, QuadraticCost

from ...task import Task
from .pieces import LEVELS, TANGENTS, Pieces, expected_excess, tangents
from .program import Program


@dataclass(eq=False)
class Linearization:
    """A problem given wholly as matrices, whose first variables are the task's.

    Attributes
    ----------
    form : Problem
    cost : QuadraticCost
    hinges : LinearConstraints
        Rows whose positive part adds to the cost, and whose right sides are unknown.
    """

    form: Problem
    cost: QuadraticCost
    hinges: LinearConstraints

    @classmethod
    def of(cls, task: Task) -> "Linearization | None":
        """The task's matrices, or `None` if they don't describe it or are too large."""
        problem = task.problem
        form: Problem | None = problem
        hinges = LinearConstraints.none(problem.n_variables)
        if isinstance(problem, CvxpyProblem):
            rest, hinges = (problem, hinges) if task.known else problem.split_hinges()
            form = rest.matrix_form
        if form is None or form.quadratic_cost is None or not form.is_polyhedral:
            return None
        cost, priced = form.quadratic_cost, 0
        if not task.known:
            priced = _count_uncertain(problem)
            # Any further uncertain row belongs to a term whose expectation is not known here.
            if _count_uncertain(form) != priced:
                return None
        curves = priced + len(hinges) + (0 if cost.hessian is None else cost.hessian.any(0).sum())
        rows = len(form.linear_equalities) + len(form.linear_inequalities) - priced
        fits = Program.fits(rows, form.n_variables, curves, max(len(LEVELS), len(TANGENTS)))
        return cls(form, cost, hinges) if fits else None

    def program(self, task: Task, estimates: np.ndarray, sizes: np.ndarray) -> Program:
        """The program for a task whose variables have these `sizes`."""
        problem, n = task.problem, self.form.n_variables
        region = polyhedron(self.form, task.known)
        sizes = _lifted_sizes(region.matrix, sizes)
        pieces: list[Pieces] = []
        if self.cost.hessian is not None:
            optima = np.pad(task.units.optima, ((0, 0), (0, n - problem.n_variables)))
            pieces.append(tangents(self.cost.hessian, optima, sizes))
        for rows, below, above in [] if task.known else self._priced_rows(task):
            kept = rows.uncertain
            if kept.any():
                matrix = np.pad(rows.matrix[kept], ((0, 0), (0, n - problem.n_variables)))
                rows = LinearConstraints(matrix, rows.offset[kept], rows.slope[kept])
                pieces.append(expected_excess(rows, below[kept], above[kept], estimates, task.y))
        typical = estimates.mean(0, keepdims=True)
        return Program(region, pieces, sizes, (self.cost.linear_term(typical), typical, typical))

    def _priced_rows(self, task: Task) -> list[tuple[LinearConstraints, np.ndarray, np.ndarray]]:
        """Rows, with the price of a unit below their right sides and of a unit above."""
        problem, ones = task.problem, np.ones(len(self.hinges))
        priced = [(self.hinges, 0 * ones, ones)]
        if _count_uncertain(problem):
            at_most, equal = problem.linear_inequalities, problem.linear_equalities
            excess = task.prices[: len(at_most)]
            miss = task.prices[len(problem.uncertain_constraints[0]) :][: len(equal)]
            priced += [(at_most, 0 * excess, excess), (equal, miss, miss)]
        return priced


def _count_uncertain(problem: Problem) -> int:
    return int(
        problem.linear_inequalities.uncertain.sum() + problem.linear_equalities.uncertain.sum()
    )


def _lifted_sizes(matrix: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`sizes`, and for each further variable the size of the terms in its rows."""
    own, further = np.hsplit(np.abs(matrix), [len(sizes)])
    terms = (own * sizes).max(1, initial=0.0)[:, None] / np.where(further > 0, further, np.inf)
    largest = terms.max(0, initial=0.0)
    return np.concatenate([sizes, np.where(largest > 0, largest, largest.max(initial=0.0) or 1.0)])
