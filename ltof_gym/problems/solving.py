"""Choosing the reference solver and the projection from a problem's structure."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ltof_gym import ops
from ltof_gym._core.settings import as_limit
from ltof_gym.solvers import smooth
from ltof_gym.solvers.batch import solve_rows
from ltof_gym.solvers.instance import DEFAULT_LIMITS, Limits
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.solvers.quadratic import quadratic_solver
from ltof_gym.solvers.smooth import SmoothSolver
from ltof_gym.solvers.solution import RowSolver, Solution, keeping
from ltof_gym.structure import project_onto_simplex

if TYPE_CHECKING:
    from ltof_gym.problems.base import Problem


def holds_symbols(x: ops.Array) -> bool:
    """Whether `x` holds casadi symbols, rather than a user's numbers with an object dtype."""
    return ops.is_symbolic(x) and any(type(entry).__name__ == "SX" for entry in x.flat)


def solve(problem: "Problem", params: np.ndarray, n_jobs: int | None, cache: bool) -> Solution:
    """The reference solution of each row. Whatever its solver says, it must fit the formulas."""
    solution = _collect(problem, problem.make_solver, params, n_jobs, cache)
    solved = solution.solved
    if solved.any():
        cost, violations = problem.cost_and_violations(solution.x[solved], params[solved])
        cost = np.where(violations.any(1), np.nan, cost)
        solution.objective[solved] = -cost if problem.maximize else cost
        refuted = solved & ~np.isfinite(solution.objective)
        solution.status[refuted] = "failed"
        solution.x[refuted] = solution.objective[refuted] = np.nan
    return solution


def nearest(
    problem: "Problem", x: np.ndarray, params: np.ndarray | None, with_parameters: bool = True
) -> Solution:
    """The projection of each row."""
    if problem.simplex_total is not None:
        moved = project_onto_simplex(x, problem.simplex_total)
        solution = Solution(moved, np.empty(0), np.full(len(x), "optimal"), np.zeros(len(x)))
    else:
        rows = x if params is None else np.hstack([x, params])
        build = partial(problem.make_projector, with_parameters and params is not None)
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
    """The bounds and linear rows; without parameters, only those free of unknown ones."""
    rows = (problem.linear_equalities, problem.linear_inequalities)
    equalities, inequalities = rows if with_parameters else problem.certain_rows[::-1]
    return Polyhedron(problem.lower, problem.upper, problem.integrality, equalities, inequalities)


def feasibility_test(
    problem: "Problem", with_parameters: bool = True
) -> Callable[[np.ndarray, np.ndarray], bool]:
    """Whether one decision meets the constraints that apply. A row starts with parameters."""
    applies = np.concatenate(
        [*_applying(problem, with_parameters), np.ones(problem.n_variables, bool)]
    )

    def is_feasible(x: np.ndarray, row: np.ndarray) -> bool:
        params = row[None, : problem.n_parameters]
        return not problem.cost_and_violations(x[None], params)[1][0, applies].any()

    return is_feasible


def limits(problem: "Problem") -> Limits:
    """The limits on solving one row."""
    seconds = as_limit(problem.time_limit, "time_limit")
    return Limits(seconds, problem.gap, problem.max_nodes or DEFAULT_LIMITS.nodes)


def default_solver(problem: "Problem") -> RowSolver:
    """DAQP, HiGHS or SCIP where the problem is given as matrices, otherwise IPOPT."""
    region, cost = polyhedron(problem), problem.quadratic_cost
    if cost is not None and problem.is_polyhedral:
        return quadratic_solver(region, cost, limits(problem))
    settings = feasibility_test(problem), problem.n_starts, limits(problem)
    return SmoothSolver(problem.evaluate, region, problem.n_parameters, *settings)


def starting_points(problem: "Problem") -> np.ndarray:
    """The middle of the bounds, then fixed random points."""
    return smooth.starting_points(problem.lower, problem.upper, problem.n_starts)


def default_projector(problem: "Problem", with_parameters: bool) -> RowSolver:
    """A QP or MILP where the constraints that apply are linear, otherwise IPOPT."""
    n, region = problem.n_variables, polyhedron(problem, with_parameters)
    if sum(map(np.count_nonzero, _applying(problem, with_parameters))) > region.n_rows:
        return _smooth_projector(problem, region, with_parameters)
    if not region.n_rows and not region.integrality.any():
        return lambda row: (np.clip(row[:n], region.lower, region.upper), "optimal")
    width = problem.n_parameters if with_parameters or problem.n_known else 0
    return keeping(slice(n), quadratic_solver(*region.nearness(width), limits(problem)))


def _applying(problem: "Problem", with_parameters: bool) -> list[np.ndarray]:
    return [~uncertain | with_parameters for uncertain in problem.uncertain_constraints]


def _smooth_projector(problem: "Problem", region: Polyhedron, with_parameters: bool) -> RowSolver:
    n, width = problem.n_variables, problem.n_parameters
    inequalities, equalities = _applying(problem, with_parameters)

    def distance(x: ops.Array, row: ops.Array) -> tuple[ops.Array, ops.Array, ops.Array]:
        _, at_most, equal = problem.evaluate(x, row[:, :width])
        return (
            ((x - row[:, width:]) ** 2).sum(-1) / 2,
            at_most[:, inequalities],
            equal[:, equalities],
        )

    settings = feasibility_test(problem, with_parameters), problem.n_starts, limits(problem)
    solver = SmoothSolver(distance, region, n + width, *settings)
    return lambda row: solver(np.roll(np.pad(row, (0, n + width - len(row))), -n), guess=row[:n])
