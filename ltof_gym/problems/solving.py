"""Choosing the reference solver and the projection from a problem's structure."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ltof_gym import ops
from ltof_gym.solvers.batch import solve_rows
from ltof_gym.solvers.external.ipopt import Ipopt
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.solvers.quadratic import quadratic_solver
from ltof_gym.solvers.solution import RowSolver, Solution, Status, keeping
from ltof_gym.structure import independent_rows, project_onto_simplex, row_lengths

if TYPE_CHECKING:
    from ltof_gym.problems.base import Problem


def holds_symbols(x: ops.Array) -> bool:
    """Whether `x` holds casadi symbols, rather than a user's numbers with an object dtype."""
    return ops.is_symbolic(x) and any(type(entry).__name__ == "SX" for entry in x.flat)


def solve(problem: "Problem", params: np.ndarray, n_jobs: int | None, cache: bool) -> Solution:
    """The reference solution of each row."""
    solution = _collect(problem, problem.make_solver, params, n_jobs, cache)
    solved = solution.solved
    if solved.any():
        solution.objective[solved] = problem.objective(solution.x[solved], params[solved])
        undefined = solved & ~np.isfinite(solution.objective)
        solution.status[undefined] = "failed"
        solution.x[undefined] = solution.objective[undefined] = np.nan
    return solution


def nearest(problem: "Problem", x: np.ndarray, params: np.ndarray | None) -> Solution:
    """The projection of each row."""
    if problem.simplex_total is not None:
        moved = project_onto_simplex(x, problem.simplex_total)
        solution = Solution(moved, np.empty(0), np.full(len(x), "optimal"), np.zeros(len(x)))
    else:
        rows = x if params is None else np.hstack([x, params])
        build = partial(problem.make_projector, params is not None)
        solution = _collect(problem, build, rows, None, cache=False)
    order = 1 if problem.integrality.any() else 2
    solution.objective = np.linalg.norm(solution.x - x, order, axis=1)
    return solution


def _collect(
    problem: "Problem",
    build: Callable[[], RowSolver],
    rows: np.ndarray,
    n_jobs: int | None,
    cache: bool,
) -> Solution:
    if not len(rows):
        nothing = np.empty(0)
        return Solution(np.empty((0, problem.n_variables)), nothing, np.empty(0, "U10"), nothing)
    x, status, seconds = solve_rows(build, rows, n_jobs, cache)
    return Solution(x.reshape(len(rows), -1), np.full(len(rows), np.nan), status, seconds)


def polyhedron(problem: "Problem", with_parameters: bool = True) -> Polyhedron:
    """The bounds and linear rows; without parameters, only the rows that hold none."""
    rows = (problem.linear_equalities, problem.linear_inequalities)
    equalities, inequalities = rows if with_parameters else (part.certain() for part in rows)
    return Polyhedron(problem.lower, problem.upper, problem.integrality, equalities, inequalities)


def default_solver(problem: "Problem") -> RowSolver:
    """DAQP, HiGHS or SCIP where the problem is given as matrices, otherwise IPOPT."""
    cost = problem.quadratic_cost
    if cost is not None and problem.is_polyhedral:
        return quadratic_solver(polyhedron(problem), cost)

    needed = _independent_equalities(problem)

    def formula(x: ops.Array, params: ops.Array) -> tuple[ops.Array, ops.Array, ops.Array]:
        cost, inequalities, equalities = problem.evaluate(x, params)
        return cost, *_split_redundant(inequalities, equalities, needed)

    rows = problem.linear_equalities.sparse_matrix
    linear = problem.linear_inequalities.sparse_matrix, rows[needed[: rows.shape[0]]]
    domain = problem.lower, problem.upper, problem.n_parameters, problem.integrality
    ipopt = Ipopt(formula, *domain, linear=linear)
    starts = starting_points(problem)
    return lambda params: ipopt.best(params, starts)[:2]


def _independent_equalities(problem: "Problem") -> np.ndarray:
    """A mask over the equalities that leaves out linear rows spanned by other linear rows."""
    matrix = problem.linear_equalities.sparse_matrix
    needed = np.arange(len(problem.uncertain_constraints[1])) >= matrix.shape[0]
    needed[independent_rows(matrix / row_lengths(matrix)[:, None])] = True
    return needed


def _split_redundant(
    inequalities: ops.Array, equalities: ops.Array, needed: np.ndarray
) -> tuple[ops.Array, ops.Array]:
    """IPOPT needs independent equalities. The others become narrow bands, so they still count."""
    spare = equalities[:, ~needed]
    return ops.concatenate([inequalities, spare - 5e-7, -spare - 5e-7]), equalities[:, needed]


def starting_points(problem: "Problem") -> np.ndarray:
    """The middle of the bounds, then fixed random points, ever farther out where unbounded."""
    rng = np.random.default_rng(0)
    shape = (problem.n_starts, problem.n_variables)
    share, steps = rng.uniform(size=shape), rng.normal(size=shape)
    # Mirrored pairs look on both sides of the middle.
    steps[2::2] = -steps[1:-1:2]
    steps *= np.arange(problem.n_starts)[:, None]
    share[0] = 0.5
    has_lower, has_upper = np.isfinite(problem.lower), np.isfinite(problem.upper)
    lower, upper = np.where(has_lower, problem.lower, 0), np.where(has_upper, problem.upper, 0)
    return np.select(
        [has_lower & has_upper, has_lower, has_upper],
        [lower + share * (upper - lower), lower + 1 + abs(steps), upper - 1 - abs(steps)],
        steps,
    )


def default_projector(problem: "Problem", with_parameters: bool) -> RowSolver:
    """A QP or MILP where the constraints that apply are linear, otherwise IPOPT."""
    n = problem.n_variables
    applies = [~uncertain | with_parameters for uncertain in problem.uncertain_constraints]
    region = polyhedron(problem, with_parameters)
    if sum(map(np.count_nonzero, applies)) > region.n_rows:
        return _smooth_projector(problem, *applies)
    if not region.n_rows and not region.integrality.any():
        return lambda row: (np.clip(row[:n], region.lower, region.upper), "optimal")
    width = problem.n_parameters if with_parameters else 0
    return keeping(slice(n), quadratic_solver(*region.nearness(width)))


def _smooth_projector(
    problem: "Problem", inequalities: np.ndarray, equalities: np.ndarray
) -> RowSolver:
    n, width = problem.n_variables, problem.n_variables + problem.n_parameters

    def distance(x: ops.Array, row: ops.Array) -> tuple[ops.Array, ops.Array, ops.Array]:
        constraints = problem.evaluate(x, row[:, n:])
        return (
            ((x - row[:, :n]) ** 2).sum(-1) / 2,
            *_split_redundant(
                constraints.inequalities[:, inequalities],
                constraints.equalities[:, equalities],
                _independent_equalities(problem)[equalities],
            ),
        )

    ipopt = Ipopt(distance, problem.lower, problem.upper, width, problem.integrality)
    starts = starting_points(problem)

    def project(row: np.ndarray) -> tuple[np.ndarray, Status]:
        row = np.pad(row, (0, width - len(row)))
        attempt = ipopt.attempt(row, row[:n])
        return (attempt if attempt.status == "local" else ipopt.best(row, starts))[:2]

    return project
