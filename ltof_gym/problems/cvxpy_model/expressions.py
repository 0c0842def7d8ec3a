"""Walking cvxpy's expressions and constraints onto a tape, without changing them."""

import textwrap
from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.expressions.constants import CallbackParam
from scipy import sparse

from ltof_gym.problems.cvxpy_model.linear_atoms import LINEAR_ATOMS, positions
from ltof_gym.problems.cvxpy_model.nonlinear_atoms import NONLINEAR_ATOMS
from ltof_gym.problems.cvxpy_model.tape import Form, Tape, selection

RULES = LINEAR_ATOMS | NONLINEAR_ATOMS


class Translator:
    """Turns expressions into forms. A parameter that is not listed stands for its value.

    Attributes
    ----------
    domains : list of Form
        What the atoms met so far require of their arguments, such as ``-x <= 0`` for ``log(x)``.
    """

    def __init__(self, variables: Sequence[Any], parameters: Sequence[Any]) -> None:
        self.tape: Tape = Tape(sum(v.size for v in variables), sum(p.size for p in parameters))
        self.domains: list[Form] = []
        # Each entry holds its expression too, so that no other object can take over its id.
        self._forms: dict[int, tuple[Any, Form]] = {}
        self._fixed: dict[int, tuple[Any, bool]] = {}
        start = 1
        for leaf in (*variables, *parameters):
            self._forms[id(leaf)] = leaf, selection(start + positions(leaf), self.tape.width)
            self._fixed[id(leaf)] = leaf, False
            start += leaf.size

    def is_fixed(self, expression: Any) -> bool:
        """Whether `expression` holds no variable and no listed parameter."""
        if id(expression) not in self._fixed:
            settings = [getattr(expression, name, None) for name in ("p", "M")]
            parts = [*expression.args, *(s for s in settings if isinstance(s, cp.Parameter))]
            if isinstance(expression, CallbackParam):
                raise ValueError(
                    f"The parameter {expression.name()} takes its value from a callback, which "
                    "can't be translated. List it in parameters=, or write it as an expression."
                )
            self._fixed[id(expression)] = expression, all([self.is_fixed(part) for part in parts])
        return self._fixed[id(expression)][1]

    def _checked_value(self, expression: Any) -> Any:
        value = expression.value
        if value is None:
            unset = [p.name() for p in expression.parameters() if p.value is None]
            raise ValueError(
                f"The parameter {', '.join(unset)} has no value. Give it one, or list it in "
                "parameters= if it varies from row to row."
            )
        numbers = value.tocoo().data if sparse.issparse(value) else np.asarray(value)
        if np.iscomplexobj(numbers):
            raise self.unsupported(expression, "it is complex")
        if np.isnan(numbers.astype(float)).any():
            raise ValueError(f"The constant {self.describe(expression)} contains NaN.")
        return value

    def value(self, expression: Any) -> np.ndarray:
        """The entries of a fixed expression, in its shape."""
        value = self._checked_value(expression)
        dense = value.toarray() if sparse.issparse(value) else value
        return np.asarray(dense, dtype=float).reshape(expression.shape)

    def matrix(self, expression: Any, shape: tuple[int, int]) -> Form:
        """A fixed expression as a sparse matrix."""
        value = self._checked_value(expression)
        entries = value if sparse.issparse(value) else np.asarray(value)
        return Form(entries.reshape(shape), dtype=float)

    def setting(self, atom: Any, expression: Any) -> float:
        """The value of an exponent or a threshold of `atom`."""
        if expression.size != 1 or not self.is_fixed(expression):
            raise self.unsupported(atom, f"{self.describe(expression)} must be one fixed number")
        return self.value(expression).item()

    def form(self, expression: Any, shape: tuple[int, ...] | None = None) -> Form:
        """The form of `expression`, broadcast to `shape` if that is given."""
        if id(expression) not in self._forms:
            if self.is_fixed(expression):
                form = self.tape.constant(self.value(expression))
            else:
                names = [kind.__name__ for kind in type(expression).__mro__]
                rule = next((RULES[name] for name in names if name in RULES), None)
                if rule is None:
                    raise self.unsupported(expression, "see docs/your-own-problem.md for the list")
                form = rule(self, expression)
            self._forms[id(expression)] = expression, form
        form = self._forms[id(expression)][1]
        if shape is None or np.prod(shape) == expression.size:
            return form
        return form[np.broadcast_to(positions(expression), shape).ravel()]

    def require_nonnegative(self, expression: Any) -> None:
        """Add a condition to `domains`, unless it always holds or is not about a decision."""
        if expression.variables() and not expression.is_nonneg():
            self.domains.append(-self.form(expression))

    def broadcast(self, atom: Any) -> list[Form]:
        """The forms of the arguments of an elementwise atom, each in the atom's shape."""
        return [self.form(argument, atom.shape) for argument in atom.args]

    def constraint(self, constraint: Any) -> tuple[Form, bool]:
        """The rows of a constraint, and whether they are ``= 0`` rather than ``<= 0``."""
        kinds = cp.constraints
        if isinstance(constraint, kinds.SOC):
            bound, cone = constraint.args
            lengths = cp.norm(cone, 2, axis=constraint.axis) if cone.ndim > 1 else cp.norm(cone)
            return self.form(lengths - bound), False
        if isinstance(constraint, kinds.NonNeg):
            return -self.form(constraint.expr), False
        if isinstance(constraint, kinds.Inequality | kinds.NonPos | kinds.Equality | kinds.Zero):
            return self.form(constraint.expr), isinstance(constraint, kinds.Equality | kinds.Zero)
        raise ValueError(
            f"{type(constraint).__name__} constraints are not supported: "
            f"{self.describe(constraint)}. Use ==, <=, >= or SOC."
        )

    @staticmethod
    def describe(item: Any) -> str:
        """An expression or a constraint, short enough for a message."""
        return textwrap.shorten(str(item), 120, placeholder=" ...")

    def unsupported(self, atom: Any, reason: str) -> ValueError:
        """The error for an atom that can't be translated."""
        return ValueError(
            f"The atom {type(atom).__name__} is not supported in {self.describe(atom)}: {reason}."
        )
