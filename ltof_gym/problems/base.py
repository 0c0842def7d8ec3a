"""The interface of a parametric optimization problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, wraps
from typing import Any, NamedTuple

import numpy as np

from ltof_gym import ops
from ltof_gym._core.arrays import as_bounds, as_rows
from ltof_gym._core.settings import as_count, require_positive
from ltof_gym._core.specification import Specification
from ltof_gym.problems import solving
from ltof_gym.solvers.solution import RowSolver, Solution
from ltof_gym.structure import LinearConstraints, QuadraticCost

MAX_VARIABLES, MAX_PARAMETERS = 20_000, 1_000_000


class Evaluation(NamedTuple):
    """A cost to minimize, ``inequalities <= 0`` and ``equalities = 0``, rows first."""

    cost: ops.Array
    inequalities: ops.Array
    equalities: ops.Array


def checked(formula: Callable[..., ops.Array]) -> Callable[..., ops.Array]:
    """Let a method of ``(x, params)`` take lists and DataFrames, and name what is wrong."""

    @wraps(formula)
    def wrapper(self: "Problem", x: Any, params: Any) -> ops.Array:
        if ops.is_tensor(x) or solving.holds_symbols(x):
            return formula(self, x, params)
        return formula(self, *self.check_rows(x, params))

    return wrapper


class Problem(Specification, ABC):
    """An optimization problem whose parameters vary from row to row.

    A subclass calls this constructor and writes `objective`, and if needed `inequalities` and
    `equalities`, over `ltof_gym.ops`. The same code then serves training, the environment and
    IPOPT. `check_problem` tests a subclass.

    Parameters
    ----------
    n_variables, n_parameters : int
        The widths of a decision and of a row of parameters.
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

    Attributes
    ----------
    tolerance : float
        The largest violation that counts as feasible. A linear row may also be off by 1e-13 of
        its terms, which matters only in units of millions and more.
    n_starts : int
        The number of starting points that IPOPT tries on each row.
    parameter_bounds : (lower, upper) or None
        The range that estimates of the parameters are held to.
    first_stage : Problem or None
        Where some variables merely follow from the others, the problem over those others.
        Estimators learn that one, and `complete` fills in the rest.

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

    tolerance: float = 1e-6
    n_starts: int = 4
    parameter_bounds: tuple[np.ndarray, np.ndarray] | None = None
    first_stage: "Problem | None" = None

    def __init__(
        self,
        n_variables: int,
        n_parameters: int,
        *,
        bounds: Any = None,
        integrality: Any = None,
        linear_equalities: LinearConstraints | None = None,
        linear_inequalities: LinearConstraints | None = None,
        quadratic_cost: QuadraticCost | None = None,
        maximize: bool = False,
        violation_price: float | None = None,
        variable_names: Sequence[str] | None = None,
        parameter_names: Sequence[str] | None = None,
    ) -> None:
        as_count(n_variables, "The number of variables", most=MAX_VARIABLES)
        as_count(n_parameters, "The number of parameters", 0, MAX_PARAMETERS)
        if violation_price is not None:
            require_positive(violation_price=violation_price)
        self.n_variables = n_variables
        self.n_parameters = n_parameters
        self.lower, self.upper = as_bounds(bounds, "bounds", n_variables)
        self.integrality = np.full(n_variables, False if integrality is None else integrality, bool)
        self.linear_equalities = linear_equalities or LinearConstraints.none(n_variables)
        self.linear_inequalities = linear_inequalities or LinearConstraints.none(n_variables)
        self.quadratic_cost = quadratic_cost
        self.maximize = maximize
        self.violation_price = violation_price
        self.variable_names = _names(variable_names, "x", n_variables)
        self.parameter_names = _names(parameter_names, "p", n_parameters)

    def __repr__(self) -> str:
        sizes = f"{self.n_variables} variables, {self.n_parameters} parameters"
        return f"<{type(self).__name__}: {sizes}>"

    @abstractmethod
    def objective(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The objective of each row, in the problem's own sense.

        Parameters
        ----------
        x : array of shape (rows, n_variables)
        params : array of shape (rows, n_parameters)
            Both are NumPy arrays, torch tensors or solver symbols.

        Returns
        -------
        array of shape (rows,)
        """

    def inequalities(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """Further constraints ``<= 0``, of shape (rows, any)."""
        return x[:, :0]

    def equalities(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """Further constraints ``= 0``, of shape (rows, any)."""
        return x[:, :0]

    def cost(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The objective as something to minimize."""
        objective = self.objective(x, params)
        return -objective if self.maximize else objective

    def evaluate(self, x: ops.Array, params: ops.Array) -> Evaluation:
        """The cost and every constraint but bounds and integrality; linear rows come first.

        Override this where they share expensive work, such as a power flow.
        """
        return Evaluation(
            self.cost(x, params),
            ops.concatenate(
                [self.linear_inequalities.residual(x, params), self.inequalities(x, params)]
            ),
            ops.concatenate(
                [self.linear_equalities.residual(x, params), self.equalities(x, params)]
            ),
        )

    def cost_and_violations(self, x: np.ndarray, params: np.ndarray) -> tuple[np.ndarray, ...]:
        """The cost, and how far each inequality, equality and variable's domain is missed."""
        cost, inequalities, equalities = self.evaluate(x, params)
        domain = np.maximum(self.lower - x, x - self.upper)
        if self.integrality.any():
            domain = np.maximum(domain, np.abs(x - np.rint(x)) * self.integrality)
        violations = np.concatenate([inequalities, np.abs(equalities), domain], 1)
        if not violations.max(initial=0.0) <= self.tolerance:
            start = inequalities.shape[1]
            for first, rows in ((0, self.linear_inequalities), (start, self.linear_equalities)):
                own = violations[:, first : first + len(rows)]
                own[(own > self.tolerance) & (own < rows.rounding(x))] = 0.0
            # A constraint that is undefined at x is not met.
            violations[np.isnan(violations)] = np.inf
        return cost, np.maximum(violations, 0.0, out=violations)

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
        return solving.solve(self, self.check_parameters(params), n_jobs, cache)

    def make_solver(self) -> RowSolver:
        """Build the function that solves one row. By default the structure selects it."""
        return solving.default_solver(self)

    def nearest(self, x: Any, params: Any = None) -> Solution:
        """The feasible decision nearest to each row of `x`; `objective` is the distance.

        Without `params`, only the constraints that hold no parameter apply. The distance is
        Euclidean, or the sum of absolute changes where there are integers.

        Parameters
        ----------
        x : array-like of shape (rows, n_variables)
        params : array-like of shape (rows, n_parameters), optional

        Returns
        -------
        Solution
        """
        if params is None:
            return solving.nearest(self, self.check_decisions(x), None)
        return solving.nearest(self, *self.check_rows(x, params))

    def make_projector(self, with_parameters: bool) -> RowSolver:
        """Build the function behind `nearest`. Its row is ``[x]`` or ``[x, params]``."""
        return solving.default_projector(self, with_parameters)

    def before_recourse(self, x: np.ndarray) -> tuple["Problem", np.ndarray]:
        """The problem that judges rows of decisions, and the part of them that it reads."""
        return self, x

    def complete(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The whole decisions that follow from decisions of `first_stage`."""
        return x

    def check_decisions(self, x: Any) -> np.ndarray:
        """`x` as finite float64 rows."""
        return as_rows(x, "x (the decisions)", self.n_variables, self.variable_names)

    def check_parameters(self, params: Any) -> np.ndarray:
        """`params` as finite float64 rows."""
        return as_rows(params, "params", self.n_parameters, self.parameter_names)

    def check_rows(self, x: Any, params: Any) -> tuple[np.ndarray, np.ndarray]:
        """`x` and `params` as equally many rows. A single row is repeated."""
        x, params = self.check_decisions(x), self.check_parameters(params)
        if len(x) == len(params):
            return x, params
        if 1 not in (len(x), len(params)):
            raise ValueError(f"There are {len(x)} decisions but {len(params)} rows of parameters.")
        rows = len(x) * len(params)
        return np.resize(x, (rows, x.shape[1])), np.resize(params, (rows, params.shape[1]))

    @cached_property
    def uncertain_constraints(self) -> tuple[np.ndarray, np.ndarray]:
        """Which of `evaluate`'s inequalities, and which equalities, depend on the parameters."""
        # NaN spreads to exactly the formulas that read a parameter, whatever their scale.
        x = np.clip(np.full((1, self.n_variables), 0.5), self.lower, self.upper)
        unknown = np.full((1, self.n_parameters), np.nan)
        with np.errstate(all="ignore"):
            inequalities, equalities = (
                np.concatenate([linear.uncertain, np.isnan(formula(x, unknown)[0])])
                for linear, formula in (
                    (self.linear_inequalities, self.inequalities),
                    (self.linear_equalities, self.equalities),
                )
            )
        return inequalities, equalities

    @cached_property
    def is_polyhedral(self) -> bool:
        """Whether bounds, integrality and the linear rows are all the constraints."""
        linear = len(self.linear_inequalities) + len(self.linear_equalities)
        return sum(map(len, self.uncertain_constraints)) == linear

    @cached_property
    def simplex_total(self) -> float | None:
        """The sum of a decision if the feasible set is a simplex, otherwise `None`."""
        rows = self.linear_equalities
        if len(rows) != 1 or len(self.linear_inequalities) or not self.is_polyhedral:
            return None
        weight = rows.matrix[0, 0]
        if weight == 0 or rows.uncertain[0] or (rows.matrix != weight).any():
            return None
        total = float(rows.offset[0] / weight)
        free = (self.lower == 0) & (self.upper >= total) & ~self.integrality
        return total if total > 0 and free.all() else None


def _names(names: Sequence[str] | None, prefix: str, count: int) -> list[str]:
    if names is None:
        return [f"{prefix}{index}" for index in range(count)]
    if len(names) != count:
        raise ValueError(f"There must be {count} names, but there are {len(names)}.")
    return [str(name) for name in names]
