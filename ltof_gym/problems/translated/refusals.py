"""Refusing a translated model that is too large, or that no decision can meet."""

from typing import Any

import numpy as np

from ltof_gym.problems.cvxpy_model.layout import Layout
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.tape import reads
from ltof_gym.problems.statement import MAX_PARAMETERS, MAX_VARIABLES
from ltof_gym.problems.translated.problem import CvxpyProblem
from ltof_gym.problems.translated.stages import StagedProblem
from ltof_gym.solvers.checked import solve_checked
from ltof_gym.solvers.instance import Instance, Limits
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.structure import as_sparse

MAX_CONSTRAINTS = 1_000_000
#: A search for one feasible point that takes longer is left to the reference solver.
FEASIBILITY_SECONDS = 5.0


def require_sizes(n_variables: int, n_parameters: int, n_constraints: int) -> None:
    """Refuse a model past the limits, before any work is spent on it."""
    for what, count, least, most in (
        ("variables", n_variables, 1, MAX_VARIABLES),
        ("parameters", n_parameters, 1, MAX_PARAMETERS),
        ("constraints", n_constraints, 0, MAX_CONSTRAINTS),
    ):
        if not least <= count <= most:
            raise ValueError(f"A model needs {least} to {most:,} scalar {what}, not {count:,}.")


def checked_problem(
    model: Model, variables: Layout, parameters: Layout, **settings: Any
) -> StagedProblem:
    """The problem of `model`, once it is known to be feasible and its recourse solvable."""
    _require_possible(model, variables.names())
    problem = StagedProblem(model, variables, parameters, **settings)
    _require_feasible(problem)
    if problem.declared_recourse:
        _ = problem.first_stage
    return problem


def _require_possible(model: Model, names: list[str]) -> None:
    """Refuse bounds that cross, constant constraints that fail, and infinite coefficients."""
    empty = (model.lower > model.upper) | (model.lower == np.inf) | (model.upper == -np.inf)
    for index in np.flatnonzero(empty):
        kind = "whole number" if model.integrality[index] else "value"
        raise ValueError(
            f"The model is infeasible: no {kind} of {names[index]} is at least "
            f"{model.lower[index]:g} and at most {model.upper[index]:g}."
        )
    rows = model.tape.stack([model.inequalities, model.equalities])
    if (reads(rows, ~model.tape.mask(0)) == 0).any():
        raise ValueError("The model is infeasible: a constraint between constants does not hold.")
    if not (np.isfinite(rows.data).all() and np.isfinite(model.cost.data).all()):
        raise ValueError("The objective or a constraint has an infinite coefficient.")


def _require_feasible(problem: CvxpyProblem) -> None:
    """Refuse a model whose constraints can't be met, whatever the parameters."""
    fixed = problem.linear_equalities.certain(), problem.linear_inequalities.certain()
    region = Polyhedron(problem.lower, problem.upper, problem.integrality, *fixed)
    start = np.clip(0.0, problem.lower, problem.upper)
    infeasible = False
    if region.n_rows:
        n, box = problem.n_variables, (problem.lower, problem.upper)
        rows = region.sparse_matrix, region.row_bounds()
        search = Instance(as_sparse((n, n)), np.zeros(n), box, *rows, problem.integrality)
        infeasible = solve_checked(search, Limits(FEASIBILITY_SECONDS)).status == "infeasible"
    certain = sum(np.count_nonzero(~rows) for rows in problem.uncertain_constraints)
    if not infeasible and problem.convex and not problem.n_known and certain > region.n_rows:
        infeasible = problem.nearest(start).status[0] == "infeasible"
    if infeasible:
        raise ValueError(
            "The model is infeasible: no decision meets the constraints that hold no parameter."
        )
