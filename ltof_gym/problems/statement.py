"""What a problem states: its variables, parameters, cost and constraints."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ltof_gym import ops
from ltof_gym._core.arrays import as_bounds, as_rows
from ltof_gym._core.names import column_names, find_columns
from ltof_gym._core.settings import as_count, require_known, require_positive
from ltof_gym._core.specification import Frozen
from ltof_gym.problems.dependence import is_affine_in, reads_parameters
from ltof_gym.structure import LinearConstraints, QuadraticCost

MAX_VARIABLES, MAX_PARAMETERS = 20_000, 1_000_000
SETTINGS = ("tolerance", "n_starts", "time_limit", "gap", "max_nodes")
STRUCTURE = (
    *("n_variables", "n_parameters", "n_known", "lower", "upper", "integrality", "maximize"),
    *("linear_equalities", "linear_inequalities", "quadratic_cost"),
)


class Evaluation(NamedTuple):
    """A cost to minimize, ``inequalities <= 0`` and ``equalities = 0``, rows first."""

    cost: ops.Array
    inequalities: ops.Array
    equalities: ops.Array


class Statement(Frozen):
    """The part of a `Problem` that needs no solver: its formulas and their structure."""

    n_known: int = 0
    tolerance: float = 1e-6
    has_absolute_tolerance: bool = False
    n_starts: int = 4
    time_limit: float = 600.0
    gap: float = 1e-7
    max_nodes: int | None = None
    parameter_bounds: tuple[np.ndarray, np.ndarray] | None = None
    _most_variables = MAX_VARIABLES

    def __init__(
        self,
        n_variables: int,
        n_parameters: int,
        *,
        n_known: int = 0,
        bounds: Any = None,
        integrality: Any = None,
        linear_equalities: LinearConstraints | None = None,
        linear_inequalities: LinearConstraints | None = None,
        quadratic_cost: QuadraticCost | None = None,
        maximize: bool = False,
        violation_price: float | None = None,
        variable_names: Sequence[str] | None = None,
        parameter_names: Sequence[str] | None = None,
        **settings: Any,
    ) -> None:
        require_known(settings, *SETTINGS)
        vars(self).update(settings)
        as_count(n_variables, "The number of variables", most=self._most_variables)
        as_count(n_parameters, "The number of parameters", 0, MAX_PARAMETERS)
        if violation_price is not None:
            require_positive(violation_price=violation_price)
        self.n_variables = n_variables
        self.n_parameters = n_parameters
        self.n_known = as_count(n_known, "n_known", 0, n_parameters)
        self.lower, self.upper = as_bounds(bounds, "bounds", n_variables)
        self.integrality = np.full(n_variables, False if integrality is None else integrality, bool)
        self.linear_equalities = linear_equalities or LinearConstraints.none(n_variables)
        self.linear_inequalities = linear_inequalities or LinearConstraints.none(n_variables)
        self.quadratic_cost = quadratic_cost
        self.maximize = maximize
        self.violation_price = violation_price
        self.variable_names = _names(variable_names, "x", n_variables)
        self.parameter_names = _names(parameter_names, "p", n_parameters)

    def __setattr__(self, name: str, value: Any) -> None:
        # A subclass's own attributes may change, since its formulas read them anew in each call.
        is_argument = name in vars(self) and name in getattr(self, "arguments", ())
        if name in STRUCTURE or (is_argument and name not in SETTINGS):
            super().__setattr__(name, value)
        else:
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        sizes = f"{self.n_variables} variables, {self.n_parameters} parameters"
        return f"<{type(self).__name__}: {sizes}>"

    @property
    def settings(self) -> dict[str, Any]:
        """The solver's settings that this problem has changed from their defaults."""
        return {name: vars(self)[name] for name in SETTINGS if name in vars(self)}

    def with_bounds(self, lower: np.ndarray, upper: np.ndarray) -> Self:
        """This problem with other bounds on its variables."""
        return self._with(lower=lower, upper=upper)

    @property
    def n_unknown(self) -> int:
        """How many parameters are not known when deciding. They come first in a row."""
        return self.n_parameters - self.n_known

    @property
    def known_names(self) -> list[str]:
        """The names of the known parameters."""
        return self.parameter_names[self.n_unknown :]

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
        """The objective as something to minimize, for checked rows."""
        # Skips the checks of the arguments that a public `objective` may make.
        objective = getattr(type(self).objective, "unchecked", type(self).objective)(
            self, x, params
        )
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

    def check_decisions(self, x: Any) -> np.ndarray:
        """`x` as finite float64 rows."""
        return as_rows(x, "x (the decisions)", self.n_variables, self.variable_names)

    def check_parameters(self, params: Any) -> np.ndarray:
        """`params` as finite float64 rows."""
        return as_rows(params, "params", self.n_parameters, self.parameter_names)

    def whole_parameters(self, X: Any, y: Any) -> np.ndarray:
        """Checked rows of parameters: `y` and the known ones in `X`; without `y`, `X` itself."""
        if y is None:
            return self.check_parameters(X)
        unknown = as_rows(y, "y", self.n_unknown, self.parameter_names[: self.n_unknown])
        if len(X) != len(unknown):
            raise ValueError(f"X and y have {len(X)} and {len(unknown)} rows, not equally many.")
        if not self.n_known:
            return unknown
        if None not in (places := find_columns(column_names(X), self.known_names)):
            known = X.iloc[:, places].to_numpy()
        else:
            known = (X.iloc if hasattr(X, "iloc") else np.asarray(X))[:, -self.n_known :]
        return np.hstack(
            [unknown, as_rows(known, "X's known part", self.n_known, self.known_names)]
        )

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
        """Which of `evaluate`'s inequalities, and which equalities, read unknown parameters."""
        return self.constraints_reading(self.n_unknown)

    @property
    def has_uncertain_constraints(self) -> bool:
        """Whether any constraint reads an unknown parameter."""
        return any(map(np.any, self.uncertain_constraints))

    @cached_property
    def varying_constraints(self) -> tuple[np.ndarray, np.ndarray]:
        """Which of them read any parameter, known or not."""
        if not self.n_known:
            return self.uncertain_constraints
        return self.constraints_reading(self.n_parameters)

    def constraints_reading(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Which inequalities, and which equalities, read one of the first `count` parameters."""
        x, masks = np.clip(np.full(self.n_variables, 0.5), self.lower, self.upper), []
        for name in ("inequalities", "equalities"):
            slope = getattr(self, f"linear_{name}").sparse_slope(self.n_parameters)
            mask = abs(slope[:, :count]).sum(1) > 0
            if getattr(type(self), name) is not getattr(Statement, name):
                further = reads_parameters(getattr(self, name), x, self.n_parameters, count)
                mask = np.concatenate([mask, further])
            masks.append(mask)
        return masks[0], masks[1]

    @cached_property
    def certain_rows(self) -> tuple[LinearConstraints, LinearConstraints]:
        """The linear inequalities, and the linear equalities, that read no unknown parameter.

        Those that read known ones keep their slope, which has a column for every parameter.
        """
        parts, linear = [], (self.linear_inequalities, self.linear_equalities)
        for rows, uncertain in zip(linear, self.uncertain_constraints, strict=True):
            kept = ~uncertain[: len(rows)]
            slope = rows.sparse_slope(self.n_parameters)[kept]
            matrix, offset = rows.sparse_matrix[kept], rows.offset[kept]
            parts.append(LinearConstraints(matrix, offset, slope if slope.nnz else None))
        return parts[0], parts[1]

    @cached_property
    def mean_suffices(self) -> bool:
        """Whether the best decision for the unknown parameters' mean is also best on average.

        That holds where no constraint reads them and the cost is affine in them, but for terms
        that are free of ``x``.
        """
        if self.has_uncertain_constraints:
            return False
        return self.quadratic_cost is not None or self._has_affine_cost()

    def _has_affine_cost(self) -> bool:
        return is_affine_in(self.cost, self.n_variables, self.n_parameters, self.n_unknown)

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
        row = rows.dense_matrix[0]
        if (weight := row[0]) == 0 or rows.uncertain[0] or (row != weight).any():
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
