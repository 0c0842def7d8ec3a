"""The interface of a parametric optimization problem."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from ltof_gym import ops
from ltof_gym._core.arrays import as_rows
from ltof_gym.problems import solving, tolerance
from ltof_gym.problems.statement import Evaluation as Evaluation
from ltof_gym.problems.statement import Statement
from ltof_gym.solvers.batch import solve_rows
from ltof_gym.solvers.solution import RowSolver, Solution
from ltof_gym.structure import project_onto_simplex


def checked(formula: Callable[..., ops.Array]) -> Callable[..., ops.Array]:
    """Let a method of ``(x, params)`` take lists and DataFrames, and name what is wrong."""

    @wraps(formula)
    def wrapper(self: Problem, x: Any, params: Any) -> ops.Array:
        # An array of objects may also hold a user's plain numbers.
        symbolic = ops.is_symbolic(x) and any(type(entry).__name__ == "SX" for entry in x.flat)
        if symbolic or ops.is_tensor(x):
            return formula(self, x, params)
        return formula(self, *self.check_rows(x, params))

    vars(wrapper)["unchecked"] = formula
    return wrapper


class Problem(Statement):
    """An optimization problem whose parameters vary from row to row.

    A subclass calls this constructor and writes `objective`, and if needed `inequalities` and
    `equalities`, over `ltof_gym.ops`. The same code then serves training, the environment and
    IPOPT. `check_problem` tests a subclass.

    Parameters
    ----------
    n_variables, n_parameters : int
        The widths of a decision and of a row of parameters.
    n_known : int, default=0
        How many of the parameters are known when deciding, such as today's stock or budget. They
        come last in a row. Constraints that read no other parameter always hold.
    bounds : (lower, upper), optional
        Scalars or arrays; `None` means no bound.
    integrality : array of bool, optional
        Which variables are integers.
    linear_equalities, linear_inequalities : LinearConstraints, optional
        Constraints given here, rather than as formulas, get exact and fast feasibility layers.
    quadratic_cost : QuadraticCost, optional
        The cost as matrices, where it is linear or convex quadratic. It selects DAQP or HiGHS.
    maximize : bool, default=False
        The sense of `objective`.
    violation_price : float, optional
        The cost of one unit of violation. By default `ltof_gym.metrics.violation_prices`
        derives one for each constraint from the problem's scale.
    variable_names, parameter_names : sequence of str, optional
    **settings
        Values for the attributes `tolerance`, `n_starts`, `time_limit`, `gap` and `max_nodes`.

    Attributes
    ----------
    tolerance : float
        A constraint is met if it is missed by at most this share of its own terms, 1e-6 by
        default. Units therefore do not matter.
    has_absolute_tolerance : bool
        Set by a subclass whose constraints are normalized already, as a grid's are in per unit.
        `tolerance` is then in those units.
    known_names : list of str
        The names of the known parameters.
    n_starts : int
        The number of starting points that IPOPT tries on each row.
    time_limit : float
        The seconds that the reference solver may spend on one row, 600 by default.
    gap : float
        The relative gap at which its search over integers stops, 1e-7 by default.
    max_nodes : int or None
        If set, that search ends after so many nodes, and its best point has the status "local".
    parameter_bounds : (lower, upper) or None
        The range that estimates of the parameters are held to.
    first_stage : Problem or None
        Where some variables merely follow from the others, the problem over those others.
        Estimators learn that one, and `complete` fills in the rest.
    first_columns : ndarray or None
        Where the variables of `first_stage` stand in a decision, if the others are recourse.
    completes_by_formula : bool
        Whether `complete` is tensor code, which can be compiled and exported, or calls a solver.

    Examples
    --------
    >>> class Nearest(Problem):
    ...     def __init__(self):
    ...         super().__init__(n_variables=2, n_parameters=2)
    ...     def objective(self, x, params):
    ...         return ((x - params) ** 2).sum(-1)
    ...     def inequalities(self, x, params):
    ...         return (x**2).sum(-1)[:, None] - 1
    >>> Nearest().solve([[3.0, 4.0]]).x.round(3)
    array([[0.6, 0.8]])
    """

    first_stage: Problem | None = None
    first_columns: np.ndarray | None = None
    completes_by_formula: bool = True

    def cost_and_violations(self, x: np.ndarray, params: np.ndarray) -> tuple[np.ndarray, ...]:
        """The cost, and how far each inequality, equality and variable's domain is missed.

        A constraint that is met within the tolerance has a violation of exactly 0.
        """
        evaluation = self.evaluate(x, params)
        return evaluation.cost, tolerance.violations(self, x, params, evaluation)

    def is_feasible(self, x: Any, params: Any) -> np.ndarray:
        """Whether each row meets every constraint within the tolerance. See `violation`."""
        return self.violation(x, params) == 0

    def violation(self, x: Any, params: Any) -> np.ndarray:
        """The worst violation in each row, bounds and integrality included; 0 if feasible.

        Parameters
        ----------
        x : array-like of shape (rows, n_variables)
        params : array-like of shape (rows, n_parameters)
            A single row of either is repeated.

        Returns
        -------
        ndarray of shape (rows,)
        """
        return self.cost_and_violations(*self.check_rows(x, params))[1].max(1)

    def solve(self, params: Any, *, n_jobs: int | None = None, cache: bool = True) -> Solution:
        """Solve each row of `params` with the reference solver.

        Parameters
        ----------
        params : array-like of shape (rows, n_parameters)
        n_jobs : int, optional
            The number of joblib workers; by default what ``joblib.parallel_config`` says.
        cache : bool, default=True
            Reuse rows that this process has solved for a problem of the same content.

        Returns
        -------
        Solution
        """
        params = self.check_parameters(params)
        solution = self._collect(self.make_solver, params, n_jobs, cache)
        # Whatever a solver says, its answer must fit the formulas.
        if (solved := solution.solved).any():
            cost, violations = self.cost_and_violations(solution.x[solved], params[solved])
            cost = np.where(violations.any(1), np.nan, cost)
            solution.objective[solved] = -cost if self.maximize else cost
            refuted = solved & ~np.isfinite(solution.objective)
            solution.status[refuted] = "failed"
            solution.x[refuted] = solution.objective[refuted] = np.nan
        return solution

    def make_solver(self) -> RowSolver:
        """Build the function that solves one row. By default the structure selects it."""
        return solving.default_solver(self)

    def nearest(self, x: Any, params: Any = None, *, known: Any = None) -> Solution:
        """The feasible decision nearest to each row of `x`; `objective` is the distance.

        Without `params`, only the constraints that read no unknown parameter apply. The distance
        is Euclidean, or the sum of absolute changes where there are integers.

        Parameters
        ----------
        x : array-like of shape (rows, n_variables)
        params : array-like of shape (rows, n_parameters), optional
        known : array-like of shape (rows, n_known), optional
            In place of `params`, for a problem that has known parameters.

        Returns
        -------
        Solution
        """
        if params is not None:
            rows = np.hstack(self.check_rows(x, params))
        elif not self.n_known:
            rows = self.check_decisions(x)
        elif known is None:
            raise ValueError(f"nearest needs params, or known= for {', '.join(self.known_names)}.")
        else:
            known = as_rows(known, "known", self.n_known, self.known_names)
            rows = np.hstack(self.check_rows(x, np.pad(known, ((0, 0), (self.n_unknown, 0)))))
        x = rows[:, : self.n_variables]
        if self.simplex_total is None:
            solution = self._collect(partial(self.make_projector, params is not None), rows)
        else:
            moved = project_onto_simplex(x, self.simplex_total)
            solution = Solution(moved, np.empty(0), np.full(len(x), "optimal"), np.zeros(len(x)))
        order = 1 if self.integrality.any() else 2
        solution.objective = np.linalg.norm(solution.x - x, order, axis=1)
        return solution

    def make_projector(self, with_parameters: bool) -> RowSolver:
        """Build the function behind `nearest`. Its row is ``[x, params]``.

        Unless `with_parameters`, unknown ones are zero; with no known one the row is ``[x]``.
        """
        return solving.default_projector(self, with_parameters)

    def diagnose(self, params: np.ndarray) -> list[str]:
        """Why each checked row has no solution, where its parameters alone show it; else ""."""
        return [""] * len(params)

    def complete(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The whole decisions that follow from checked decisions of `first_stage`."""
        return x

    def realized(self, x: np.ndarray, params: np.ndarray) -> tuple[Problem, np.ndarray]:
        """The problem and the decisions that judge `x` once its recourse has followed `params`."""
        return self, x

    def to_learn(self, params: np.ndarray, all_known: bool) -> Problem:
        """The problem that an estimator trains on, given typical rows of parameters."""
        return self.first_stage or self

    def require_clear_stages(self) -> None:
        """Raise an error if it is not clear which variables are chosen after the outcome."""

    def _collect(
        self,
        build: Callable[[], RowSolver],
        rows: np.ndarray,
        n_jobs: int | None = None,
        cache: bool = False,
    ) -> Solution:
        if not len(rows):
            nothing = np.empty(0)
            return Solution(np.empty((0, self.n_variables)), nothing, np.empty(0, "U10"), nothing)
        x, status, seconds = solve_rows(build, rows, n_jobs, cache)
        return Solution(x.reshape(len(rows), -1), np.full(len(rows), np.nan), status, seconds)
