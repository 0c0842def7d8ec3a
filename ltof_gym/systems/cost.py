"""What a step of a plant costs."""

import numpy as np

from ltof_gym import ops
from ltof_gym.ops import Array
from ltof_gym.systems._constants import HasConstants
from ltof_gym.systems.formula import Formula
from ltof_gym.systems.signals import Scheduled


class Cost(HasConstants):
    """``|x - r|²_Q + |action|²_W + linear . action + prices . power + formula``.

    Without a `power` formula the power is ``consumption @ action``. The prices are
    ``price_selector @ signals``. Costs of a change of action belong to the `ActionSet`.
    """

    def __init__(
        self,
        *,
        reference: Scheduled,
        Q: np.ndarray,
        P: np.ndarray,
        action_weight: np.ndarray,
        linear: np.ndarray,
        consumption: np.ndarray,
        price_selector: np.ndarray,
        power: Formula | None,
        formula: Formula | None,
    ) -> None:
        self.reference, self.Q, self.P, self.action_weight = reference, Q, P, action_weight
        self.linear, self.consumption, self.price_selector = linear, consumption, price_selector
        self.power, self.formula = power, formula

    def __call__(self, x: Array, action: Array, signals: Array) -> Array:
        cost = ops.quadratic(self.constant("Q", x), x - self.reference(signals))
        cost = cost + ops.quadratic(self.constant("action_weight", x), action)
        if self.linear.any():
            cost = cost + ops.dot(action, self.constant("linear", x))
        return sum(self.formula_terms(x, action, signals), cost)

    def formula_terms(self, x: Array, action: Array, signals: Array) -> list[Array]:
        """The priced power and the plant's own formula, for those that it has."""
        terms = [] if self.formula is None else [self.formula(x, action, signals)]
        if len(self.consumption):
            prices = ops.matvec(self.constant("price_selector", x), signals)
            power = self.consumed(action) if self.power is None else self.power(x, action, signals)
            terms.append(ops.dot(prices, power))
        return terms

    def consumed(self, action: Array) -> Array:
        """The power that the matrix gives, with a column for each price."""
        return ops.matvec(self.constant("consumption", action), action)

    def terminal(self, x: Array, signals: Array) -> Array:
        """``|x - r|²_P``."""
        return ops.quadratic(self.constant("P", x), x - self.reference(signals))
