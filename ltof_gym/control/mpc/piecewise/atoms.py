"""The three pieces into which every piecewise-linear formula falls, and their big-M rows.

They are those of Bemporad and Morari's mixed logical dynamical systems (1999). For a form ``a``
between ``L`` and ``U`` and a binary ``b``:

- a hinge is ``y = max(a, 0)``: ``y >= a`` and ``y >= 0``, and if that is not enough,
  ``y <= U b`` and ``y <= a - L (1 - b)``;
- a comparison is ``b = [a > 0]``: ``a <= U b`` and ``a >= STRICT + (L - STRICT) (1 - b)``;
- a product is ``y = b a``: McCormick's four rows.
"""

from typing import Any, NamedTuple

import casadi
from casadi import SX

from ltof_gym.control.mpc.piecewise.forms import HUGE, ONE, Form, product_range

#: A strict comparison holds by this share of its terms.
STRICT = 1e-5


class NotPiecewiseLinear(Exception):
    """A formula holds an operation that no MILP or MIQP states exactly."""


class PiecewiseAtom(NamedTuple):
    """A "hinge", "comparison" or "product" in `formula`, with its first row and its variable.

    A hinge's binary is the variable after its own. `low` and `high` enclose the argument.
    """

    kind: str
    formula: str
    row: int
    key: int
    low: Any
    high: Any


class Atoms:
    """One step's variables, all of order one, and the `rows` that are at most zero."""

    def __init__(self) -> None:
        self.symbols: list[Any] = []
        self.ranges: list[tuple[Any, Any]] = []
        self.binaries: set[int] = set()
        self.rows: list[Any] = []
        self.atoms: list[PiecewiseAtom] = []
        #: Products of continuous forms, which only a cost may hold. Their keys are below `ONE`.
        self.pairs: dict[int, tuple[Form, Form]] = {}
        #: The formula that is being read.
        self.formula = ""
        self._seen: dict[tuple[Any, ...], list[tuple[Form, Form]]] = {}
        self._products: dict[tuple[int, int], Form] = {}

    def variable(self, low: Any, high: Any, binary: bool = False) -> Form:
        """A new variable."""
        key = len(self.symbols)
        self.symbols.append(SX.sym(f"w{key}"))
        self.ranges.append((SX(low), SX(high)))
        if binary:
            self.binaries.add(key)
        return Form({key: SX(1)}, *self.ranges[key])

    def value(self, form: Form, quadratic: bool = False) -> Any:
        """`form` as an expression of the variables."""
        total = form.offset
        for key in form.keys:
            if key > ONE:
                total += form.terms[key] * self.symbols[key]
            elif quadratic:
                first, second = map(self.value, self.pairs[key])
                total += form.terms[key] * first * second
            else:
                raise NotPiecewiseLinear(f"{self.formula} multiplies continuous variables")
        return total

    def tightened(self, form: Form) -> Form:
        """`form`, also within the sum of its terms' intervals, in which terms have cancelled."""
        low = high = form.offset
        for key in form.keys:
            if key < ONE:
                return form
            ends = [form.terms[key] * end for end in self.ranges[key]]
            low, high = low + casadi.fmin(*ends), high + casadi.fmax(*ends)
        # The formula's own interval stays exact where it is a point, as in the first step.
        low, high = (end + sign * 1e-12 * _size(form) for end, sign in ((low, -1), (high, 1)))
        return form.within(casadi.fmax(form.low, low), casadi.fmin(form.high, high))

    def hinge(self, form: Form) -> Form:
        """``max(form, 0)``. One variable serves a form and its negative, as import and export."""
        seen = self._seen.setdefault(("hinge", *form.keys), [])
        for other, result in seen:
            if form.equals(other):
                return result
            if form.equals(-other):
                return (result + form).within(*(casadi.fmax(e, 0) for e in (form.low, form.high)))
        a, low, high = self._normalized(form)
        y = self.variable(casadi.fmax(low, 0), casadi.fmax(high, 0))
        self._note("hinge", low, high)
        on, value = self.value(self.variable(low > 0, high > 0)), self.value(y)
        self.rows += [a - value, value - casadi.fmax(high, 0) * on]
        self.rows.append(value - a + casadi.fmin(low, 0) * (1 - on))
        seen.append((form, y.times(_size(form))))
        return seen[-1][1]

    def positive(self, form: Form) -> Form:
        """1 where `form` is above zero, else 0."""
        seen = self._seen.setdefault(("comparison", *form.keys), [])
        for other, result in seen:
            if form.equals(other):
                return result
        a, low, high = self._normalized(form)
        result = self.variable(low > 0, high > 0, binary=True)
        self._note("comparison", low, high)
        on, least = self.value(result), casadi.if_else(low > 0, 0, casadi.fmin(STRICT, high))
        self.rows += [a - casadi.fmax(high, 0) * on, least - a + (low - least) * (1 - on)]
        seen.append((form, result))
        return result

    def product(self, a: Form, b: Form) -> Form:
        """``a * b``: exact and linear if one of them holds only binaries, and otherwise a pair."""
        ends = product_range(a, b)
        if not self.binaries.issuperset(a.keys):
            a, b = b, a
        if not self.binaries.issuperset(a.keys):
            key = ONE - 1 - len(self.pairs)
            self.pairs[key] = a, b
            return Form({key: SX(1)}, -HUGE, HUGE).within(*ends)
        total = b.times(a.offset)
        for switch in a.keys:
            total += self._switched(switch, b).times(a.terms[switch])
        return total.within(*ends)

    def _switched(self, switch: int, form: Form) -> Form:
        """`form` times a binary. Each variable has one product with it, which all forms share."""
        total = Form({switch: SX(1)}, 0, 1).times(form.offset)
        for key in form.keys:
            if (switch, key) not in self._products:
                self._products[switch, key] = self._single_product(switch, key)
            total += self._products[switch, key].times(form.terms[key])
        return total

    def _single_product(self, switch: int, key: int) -> Form:
        if key < ONE:
            return self.product(*(self._switched(switch, factor) for factor in self.pairs[key]))
        if key == switch:
            return Form({key: SX(1)}, *self.ranges[key])
        on, a, (low, high) = self.symbols[switch], self.symbols[key], self.ranges[key]
        ends = product_range(Form({}, *self.ranges[switch]), Form({}, low, high))
        result = self.variable(*ends, binary=key in self.binaries)
        self._note("product", low, high)
        self._products[switch, result.keys[0]], y = result, self.value(result)
        self.rows += [low * on - y, y - high * on, a - high * (1 - on) - y, y - a + low * (1 - on)]
        return result

    def _normalized(self, form: Form) -> tuple[Any, Any, Any]:
        form = self.tightened(form).times(1 / _size(form))
        return self.value(form), form.low, form.high

    def _note(self, kind: str, low: Any, high: Any) -> None:
        self.atoms.append(
            PiecewiseAtom(kind, self.formula, len(self.rows), len(self.symbols) - 1, low, high)
        )


def _size(form: Form) -> Any:
    """How much a form changes as its variables move by one."""
    total = sum((casadi.fabs(form.terms[key]) for key in form.keys), SX(0))
    return casadi.if_else(total > 0, total, 1)
