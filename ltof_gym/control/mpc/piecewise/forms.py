"""Affine forms of one step's variables, each with an interval that encloses it.

Coefficients and intervals are casadi expressions of the signals and of the bounds on the state
and the inputs, so one reading of a plant's formulas serves every step of every observation.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import casadi
from casadi import SX

#: The key of the term that no variable multiplies.
ONE = -1
#: Stands for infinity, whose product with zero would be NaN.
HUGE = 1e100


@dataclass(frozen=True, eq=False)
class Form:
    """``sum(terms[key] * variable[key])``, which lies between `low` and `high`.

    A form that depends on one integer input alone has its index in `integer`, and its value at
    each level in `table`.
    """

    terms: dict[int, Any]
    low: Any
    high: Any
    integer: int | None = None
    table: tuple[Any, ...] = ()

    @classmethod
    def known(cls, value: Any) -> Self:
        """The form of a number, or of an expression of the signals."""
        return cls({ONE: SX(value)}, SX(value), SX(value))

    @classmethod
    def tabulated(cls, integer: int, steps: list[int], table: list[Any]) -> Self:
        """A function of an integer input, over the ordered binaries that climb its levels."""
        rises = {key: b - a for key, a, b in zip(steps, table, table[1:], strict=False)}
        ends = reduce(casadi.fmin, table), reduce(casadi.fmax, table)
        return cls(_pruned({ONE: table[0]} | rises), *ends, integer, tuple(table))

    @property
    def keys(self) -> list[int]:
        """The variables that it reads."""
        return sorted(self.terms.keys() - {ONE})

    @property
    def offset(self) -> Any:
        """The term without a variable."""
        return self.terms.get(ONE, SX(0))

    def within(self, low: Any, high: Any) -> Form:
        """The same terms, enclosed by another interval."""
        return Form(self.terms, casadi.fmax(low, -HUGE), casadi.fmin(high, HUGE))

    def times(self, factor: Any) -> Form:
        """The product with a known `factor`. Zero cancels even a term that is not finite."""
        factor = SX(factor)

        def scaled(value: Any) -> Any:
            return (
                factor * value
                if factor.is_constant()
                else casadi.if_else(factor, factor * value, 0)
            )

        terms = _pruned({key: scaled(value) for key, value in self.terms.items()})
        ends = scaled(self.low), scaled(self.high)
        return Form(terms, 0, 0).within(casadi.fmin(*ends), casadi.fmax(*ends))

    def __add__(self, other: Form) -> Form:
        terms = self.terms | other.terms
        for key in self.terms.keys() & other.terms.keys():
            terms[key] = self.terms[key] + other.terms[key]
            if terms[key].is_zero():
                del terms[key]
        return Form(terms, self.low + other.low, self.high + other.high)

    def __neg__(self) -> Form:
        return Form({key: -value for key, value in self.terms.items()}, -self.high, -self.low)

    def __sub__(self, other: Form) -> Form:
        return self + -other

    def equals(self, other: Form) -> bool:
        """Whether the terms are provably the same."""
        gaps = casadi.vertcat(SX(0), *(self - other).terms.values())
        if not (signals := casadi.symvar(gaps)):
            return gaps.is_zero()
        # Sums in another order differ as graphs, but their slopes cancel.
        inputs = casadi.vertcat(*signals)
        flat = casadi.jacobian(gaps, inputs).is_zero()
        return flat and casadi.is_linear(gaps, inputs) and _at_zero(gaps, inputs).is_zero()


def product_range(a: Form, b: Form) -> tuple[Any, Any]:
    """The ends of the product of two intervals."""
    corners = [p * q for p in (a.low, a.high) for q in (b.low, b.high)]
    return reduce(casadi.fmin, corners), reduce(casadi.fmax, corners)


def _at_zero(expression: Any, symbols: Any) -> Any:
    return casadi.substitute(expression, symbols, SX.zeros(symbols.shape))


def _pruned(terms: dict[int, Any]) -> dict[int, Any]:
    return {key: value for key, value in terms.items() if not value.is_zero()}
