"""Choosing the reference solver and the projection from a problem's structure."""

from collections.abc import Callable

import numpy as np

from ltof_gym import ops
from ltof_gym._core.settings import as_limit
from ltof_gym.problems import tolerance
from ltof_gym.problems.statement import Statement
from ltof_gym.solvers import smooth
from ltof_gym.solvers.instance import DEFAULT_LIMITS, Limits
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.solvers.quadratic import quadratic_solver
from ltof_gym.solvers.smooth import SmoothSolver
from ltof_gym.solvers.solution import RowSolver, keeping


def polyhedron(problem: Statement, with_parameters: bool = True) -> Polyhedron:
    """The bounds and linear rows; without parameters, only those free of unknown ones."""
    rows = (problem.linear_equalities, problem.linear_inequalities)
    equalities, inequalities = rows if with_parameters else problem.certain_rows[::-1]
    return Polyhedron(problem.lower, problem.upper, problem.integrality, equalities, inequalities)


def feasibility_test(
    problem: Statement, with_parameters: bool = True
) -> Callable[[np.ndarray, np.ndarray], bool]:
    """Whether one decision meets the constraints that apply. A row starts with parameters."""
    applies = np.concatenate(
        [*_applying(problem, with_parameters), np.ones(problem.n_variables, bool)]
    )

    def is_feasible(x: np.ndarray, row: np.ndarray) -> bool:
        case = x[None], row[None, : problem.n_parameters]
        return not tolerance.violations(problem, *case, problem.evaluate(*case))[0, applies].any()

    return is_feasible


def limits(problem: Statement) -> Limits:
    """The limits on solving one row."""
    seconds = as_limit(problem.time_limit, "time_limit")
    return Limits(seconds, problem.gap, problem.max_nodes or DEFAULT_LIMITS.nodes)


def default_solver(problem: Statement) -> RowSolver:
    """DAQP, HiGHS or SCIP where the problem is given as matrices, otherwise IPOPT."""
    region, cost = polyhedron(problem), problem.quadratic_cost
    if cost is not None and problem.is_polyhedral:
        return quadratic_solver(region, cost, limits(problem))
    settings = feasibility_test(problem), problem.n_starts, limits(problem)
    return SmoothSolver(problem.evaluate, region, problem.n_parameters, *settings)


def starting_points(problem: Statement) -> np.ndarray:
    """The middle of the bounds, then fixed random points."""
    return smooth.starting_points(problem.lower, problem.upper, problem.n_starts)


def default_projector(problem: Statement, with_parameters: bool) -> RowSolver:
    """A QP or MILP where the constraints that apply are linear, otherwise IPOPT."""
    n, region = problem.n_variables, polyhedron(problem, with_parameters)
    if sum(map(np.count_nonzero, _applying(problem, with_parameters))) > region.n_rows:
        return _smooth_projector(problem, region, with_parameters)
    if not region.n_rows and not region.integrality.any():
        return lambda row: (np.clip(row[:n], region.lower, region.upper), "optimal")
    width = problem.n_parameters if with_parameters or problem.n_known else 0
    return keeping(slice(n), quadratic_solver(*region.nearness(width), limits(problem)))


def _applying(problem: Statement, with_parameters: bool) -> list[np.ndarray]:
    return [~uncertain | with_parameters for uncertain in problem.uncertain_constraints]


def _smooth_projector(problem: Statement, region: Polyhedron, with_parameters: bool) -> RowSolver:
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
