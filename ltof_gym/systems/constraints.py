"""The limits that a plant can't always keep, and whose violation is priced."""

from functools import cached_property
from typing import Any

import numpy as np

from ltof_gym import ops
from ltof_gym._core.arrays import as_floats
from ltof_gym._core.formula_checks import USE_OPS, explained
from ltof_gym._core.specification import Frozen
from ltof_gym.ops import Array
from ltof_gym.systems._arguments import as_amounts
from ltof_gym.systems.formula import Formula
from ltof_gym.systems.signals import Scheduled


class Constraints(Frozen):
    """``lower <= x <= upper``, and ``formula(x, action, signals) <= 0`` if there is a formula."""

    def __init__(
        self, lower: Scheduled, upper: Scheduled, formula: Formula | None, price: Any
    ) -> None:
        if formula is None and price is not None:
            raise ValueError(
                "constraint_price prices the rows of constraints(x, u, delta, d), which this plant "
                "does not define. State bounds are priced by violation_price."
            )
        self.lower, self.upper, self.formula = lower, upper, formula
        listed = np.array(price, dtype=object)
        self.price = as_floats(np.where(listed == None, np.inf, listed), "constraint_price")  # noqa: E711

    def __call__(self, x: Array, action: Array, signals: Array) -> Array:
        """The formula's rows, of shape (..., count)."""
        return x[..., :0] if self.formula is None else self.formula(x, action, signals)

    def outside(self, x: Array, signals: Array) -> Array:
        """How far each state is outside its bounds."""
        return ops.relu(self.lower(signals) - x) + ops.relu(x - self.upper(signals))

    @cached_property
    def count(self) -> int:
        """The number of the formula's rows."""
        if self.formula is None:
            return 0
        sizes = self.formula.sizes
        with explained("constraints", "NumPy arrays", f"Arguments have one row a case. {USE_OPS}"):
            blank = (np.ones((3, n)) for n in (sizes.states, sizes.actions, sizes.signals))
            return int(self(*blank).shape[1])

    @cached_property
    def given_prices(self) -> np.ndarray:
        """The user's price for each row of the formula; infinite where there is none."""
        rows = [f"row {index}" for index in range(self.count)]
        return as_amounts(self.price, "constraint_price", rows, np.inf)
