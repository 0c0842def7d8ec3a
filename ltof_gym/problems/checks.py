"""Telling the author of a problem what is wrong with it."""

import copy
from typing import Any

import numpy as np

from ltof_gym._core.arrays import as_psd_matrix
from ltof_gym._core.formula_checks import check_formula, explained
from ltof_gym.problems.base import Problem
from ltof_gym.problems.solving import starting_points
from ltof_gym.solvers.batch import fingerprint

ROWS, SOLVED_ROWS = 7, 3


def check_problem(problem: Problem, params: Any = None) -> None:
    """Check that a problem can be scored, trained through and solved.

    `objective`, `inequalities` and `equalities` must return finite rows of the right shape, leave
    their arguments alone, treat each row by itself, and agree on NumPy arrays, torch tensors and
    solver symbols, with gradients that match finite differences. The matrices must have the right
    shapes, `quadratic_cost` must describe the objective, and the reference solver must return
    feasible decisions.

    Parameters
    ----------
    problem : Problem
    params : array-like of shape (rows, n_parameters), optional
        Typical parameters. By default they are drawn from [0.5, 1.5], and the problem need not
        have a solution there unless no constraint holds a parameter.

    Raises
    ------
    ValueError
        With the first fault, and how to mend it.

    Examples
    --------
    >>> from ltof_gym.problems import Portfolio
    >>> check_problem(Portfolio(np.eye(3)))
    """
    if not isinstance(problem, Problem):
        raise ValueError(
            f"Expected an instance of a Problem, not {problem!r}. from_cvxpy converts cvxpy models."
        )
    if not hasattr(problem, "parameter_names"):
        raise ValueError(f"{type(problem).__name__}.__init__ must call super().__init__(...).")
    _check_matrices(problem)
    rng, is_typical = np.random.default_rng(0), params is not None
    shape = (ROWS, problem.n_parameters)
    params = (
        np.resize(problem.check_parameters(params), shape)
        if is_typical
        else rng.uniform(0.5, 1.5, shape)
    )
    probing = copy.copy(problem)
    probing.n_starts = ROWS + 1
    arguments = {"x": starting_points(probing)[1:], "params": params}
    if type(problem).make_solver is not Problem.make_solver:
        # Formulas that the author's own solver never reads may be defined near its answers only.
        arguments["x"] = _near_optima(problem, arguments["x"], params)
    for name, width in {"objective": (), "inequalities": (None,), "equalities": (None,)}.items():
        check_formula(
            name,
            getattr(problem, name),
            arguments,
            width,
            differentiated=["x"],
            domain_advice="Keep decisions away from there with bounds, or pass typical params.",
            symbols=_needs_symbols(problem),
        )
    _check_quadratic_cost(problem, arguments["x"], params)
    with explained("The problem", "pickling", "Build solvers in a functools.cached_property."):
        fingerprint(problem)
    _check_solutions(problem, params[:SOLVED_ROWS], is_typical)


def _needs_symbols(problem: Problem) -> bool:
    as_matrices = (
        problem.quadratic_cost is not None and type(problem).inequalities is Problem.inequalities
    )
    return type(problem).make_solver is Problem.make_solver and not (
        as_matrices and type(problem).equalities is Problem.equalities
    )


def _near_optima(problem: Problem, x: np.ndarray, params: np.ndarray) -> np.ndarray:
    with explained("make_solver", "a row of parameters", "It maps a 1-D row to (x, status)."):
        optima = np.array([problem.make_solver()(params[0])[0]], dtype=float).reshape(1, x.shape[1])
    return np.where(np.isfinite(optima), 0.99 * optima + 0.01 * x, x)


def _check_matrices(problem: Problem) -> None:
    n, width, cost = problem.n_variables, problem.n_parameters, problem.quadratic_cost
    wanted: dict[str, dict[str, tuple[int, ...]]] = {}
    for name in ("linear_equalities", "linear_inequalities"):
        rows = np.size(getattr(problem, name).offset)
        wanted[name] = {"offset": (rows,), "matrix": (rows, n), "slope": (rows, width)}
    if cost is not None:
        wanted["quadratic_cost"] = {"hessian": (n, n), "offset": (n,), "slope": (n, width)}
    for name, shapes in wanted.items():
        for field, shape in shapes.items():
            value = getattr(getattr(problem, name), field)
            if value is None and (field, name) != ("slope", "quadratic_cost"):
                continue
            is_sparse = field != "offset" and hasattr(value, "tocoo")
            if not (is_sparse or isinstance(value, np.ndarray)) or value.shape != shape:
                raise ValueError(
                    f"{name}.{field} must be a NumPy array of shape {shape}, but is a "
                    f"{type(value).__name__} of shape {np.shape(value)}."
                )
            if not np.isfinite(value.tocoo().data if is_sparse else value).all():
                raise ValueError(f"{name}.{field} contains NaN or infinity.")


def _check_quadratic_cost(problem: Problem, x: np.ndarray, params: np.ndarray) -> None:
    cost = problem.quadratic_cost
    if cost is None:
        return
    if cost.hessian is not None:
        as_psd_matrix(cost.dense_hessian, "quadratic_cost.hessian")
    # The two may differ by a term that is free of x, so compare changes between decisions.
    given, actual = (f(x, params) - f(x[::-1], params) for f in (cost.value, problem.cost))
    if np.abs(given - actual).max() > 1e-6 * np.abs([given, actual]).max():
        raise ValueError(
            "quadratic_cost does not describe the objective. It is the cost to minimize, so it is "
            "negated for maximize=True, and its quadratic term is x' hessian x / 2."
        )


def _check_solutions(problem: Problem, params: np.ndarray, is_typical: bool) -> None:
    solution = problem.solve(params, cache=False)
    certain = not any(map(np.any, problem.varying_constraints))
    for row in np.flatnonzero(~solution.solved):
        status = solution.status[row]
        if is_typical or (certain and status == "infeasible"):
            raise ValueError(
                f"The reference solver ends '{status}' on row {row} of params. Inequalities "
                "mean <= 0, and the objective is minimized unless maximize=True."
            )
    if solution.solved.any():
        worst = problem.violation(solution.x[solution.solved], params[solution.solved]).max()
        if worst > 0:
            raise ValueError(
                f"The reference solver's decisions violate a constraint by {worst:.3g}, more than "
                "the problem's tolerance allows."
            )
