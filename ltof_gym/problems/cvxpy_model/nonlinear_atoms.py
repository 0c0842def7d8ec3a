"""cvxpy's nonlinear atoms, in terms of the tape's few operations."""

from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from ltof_gym.problems.cvxpy_model.factoring import factorize
from ltof_gym.problems.cvxpy_model.linear_atoms import grouped, totals
from ltof_gym.problems.cvxpy_model.tape import Form, scaled

if TYPE_CHECKING:
    from ltof_gym.problems.cvxpy_model.expressions import Translator

Rule = Callable[["Translator", Any], Form]


def _elementwise(operation: str) -> Rule:
    return lambda model, atom: model.tape.apply(operation, *model.broadcast(atom))


def _of_nonnegatives(rule: Rule) -> Rule:
    """`rule`, for an atom that is defined where its arguments are not negative."""

    def restricted(model: Translator, atom: Any) -> Form:
        for argument in atom.args:
            model.require_nonnegative(argument)
        return rule(model, atom)

    return restricted


def _reduce(model: Translator, atom: Any, operation: str, *settings: float) -> Form:
    rows = model.form(atom.args[0])[grouped(atom).ravel()]
    return model.tape.apply(operation, rows, size=atom.size, settings=settings)


def _extreme(model: Translator, atom: Any, sign: int) -> Form:
    forms = [sign * form for form in model.broadcast(atom)]
    return sign * reduce(lambda a, b: model.tape.apply("maximum", a, b), forms)


def _absolute(model: Translator, atom: Any) -> Form:
    form = model.form(atom.args[0])
    return model.tape.apply("maximum", form, -form)


def _largest(model: Translator, atom: Any, form: Form) -> Form:
    return model.tape.apply("max", form[grouped(atom).ravel()], size=atom.size)


def _power(model: Translator, atom: Any) -> Form:
    form, exponent = model.form(atom.args[0]), model.setting(atom, atom.p)
    # cvxpy replaces an exponent by a nearby fraction, and so must its translation.
    exponent = float(getattr(atom, "p_used", None) or exponent)
    if exponent in (0, 1):
        return form if exponent else model.tape.constant(np.ones(atom.size))
    if exponent == 2:
        return model.tape.apply("square", form)
    # Of the even powers that it approximates, cvxpy defines only those of two for negative numbers.
    is_even, is_exact = exponent > 0 and exponent % 2 == 0, type(atom).__name__ == "Power"
    if not (is_even and (is_exact or np.log2(exponent) % 1 == 0)):
        model.require_nonnegative(atom.args[0])
    return model.tape.apply("root" if 0 < exponent < 1 else "power", form, settings=[exponent])


def _norm(model: Translator, atom: Any) -> Form:
    if atom.p == 2:
        return _reduce(model, atom, "length")
    if atom.p >= 1:
        return _reduce(model, atom, "norm", atom.p)
    model.require_nonnegative(atom.args[0])
    return _reduce(model, atom, "concave_norm", atom.p)


def _quad_over_lin(model: Translator, atom: Any) -> Form:
    tape, denominator = model.tape, atom.args[1]
    form, divisor = model.form(atom.args[0]), model.form(denominator, atom.shape)
    if denominator.variables():
        model.require_nonnegative(denominator)
        return tape.apply("quad_over_lin", form[grouped(atom).ravel()], divisor, size=atom.size)
    squares = totals(tape.apply("square", form), grouped(atom))
    if model.is_fixed(denominator):
        return squares / model.value(denominator).item()
    return tape.apply("product", squares, tape.apply("reciprocal", divisor))


def _weighted_squares(model: Translator, form: Form, matrix: Form) -> Form:
    """``form' matrix form`` as a weighted sum of squares."""
    weights, factor = factorize((matrix + matrix.T) / 2)
    return Form(weights[None]) @ model.tape.apply("square", factor @ form)


def _quad_form(model: Translator, atom: Any) -> Form:
    vector, matrix = atom.args
    if model.is_fixed(matrix):
        return _weighted_squares(
            model, model.form(vector), model.matrix(matrix, (vector.size,) * 2)
        )
    if matrix.variables():
        raise model.unsupported(atom, "its matrix holds variables")
    # The operation is convex, so a concave form is written as the negative of one.
    sign = -1.0 if matrix.is_nsd() else 1.0
    forms = model.form(vector), sign * model.form(matrix)
    return sign * model.tape.apply("quad_form", *forms, size=1)


def _matrix_frac(model: Translator, atom: Any) -> Form:
    vector, matrix = atom.args
    if not model.is_fixed(matrix) or vector.size != matrix.shape[0]:
        raise model.unsupported(atom, "it needs a vector and a constant matrix")
    return _weighted_squares(model, model.form(vector), Form(np.linalg.inv(model.value(matrix))))


def _entropy(model: Translator, atom: Any) -> Form:
    ones = model.tape.constant(np.ones(atom.size))
    return -model.tape.apply("rel_entr", model.form(atom.args[0]), ones)


def _divergence(model: Translator, atom: Any) -> Form:
    a, b = model.broadcast(atom)
    return model.tape.add(model.tape.apply("rel_entr", a, b), -a, b)


def _log1p(model: Translator, atom: Any) -> Form:
    model.require_nonnegative(shifted := atom.args[0] + 1)
    return model.tape.apply("log", model.form(shifted))


def _logistic(model: Translator, atom: Any) -> Form:
    pairs = model.form(atom.args[0])[np.repeat(np.arange(atom.size), 2)]
    with_zeros = scaled(pairs, np.tile([1.0, 0.0], atom.size))
    return model.tape.apply("log_sum_exp", with_zeros, size=atom.size)


def _huber(model: Translator, atom: Any) -> Form:
    threshold = model.setting(atom, atom.M)
    return model.tape.apply("huber", model.form(atom.args[0]), settings=[threshold])


def _geo_mean(model: Translator, atom: Any) -> Form:
    weights = np.array(atom.w, dtype=float)
    if atom.args[0].ndim > 1 or len(weights) != atom.args[0].size or not weights.all():
        raise model.unsupported(atom, "it needs a vector and positive weights")
    return _reduce(model, atom, "geo_mean", *weights)


NONLINEAR_ATOMS: dict[str, Rule] = {
    **{name: _elementwise(name) for name in ["exp", "sin", "cos", "tanh"]},
    **{name: _of_nonnegatives(_elementwise(name)) for name in ["log", "xexp", "rel_entr"]},
    "abs": _absolute,
    "maximum": lambda model, atom: _extreme(model, atom, 1),
    "minimum": lambda model, atom: _extreme(model, atom, -1),
    "max": lambda model, atom: _reduce(model, atom, "max"),
    "min": lambda model, atom: -_largest(model, atom, -model.form(atom.args[0])),
    "norm1": lambda model, atom: totals(_absolute(model, atom), grouped(atom)),
    "norm_inf": lambda model, atom: _largest(model, atom, _absolute(model, atom)),
    "sum_largest": lambda model, atom: _reduce(model, atom, "sum_largest", atom.k),
    "log_sum_exp": lambda model, atom: _reduce(model, atom, "log_sum_exp"),
    "Pnorm": _norm,
    "quad_over_lin": _quad_over_lin,
    "QuadForm": _quad_form,
    "MatrixFrac": _matrix_frac,
    "entr": _of_nonnegatives(_entropy),
    "kl_div": _of_nonnegatives(_divergence),
    "log1p": _log1p,
    "logistic": _logistic,
    # cvxpy renamed these classes between the releases that are supported.
    **dict.fromkeys(["Power", "power"], _power),
    **dict.fromkeys(["HuberAtom", "huber"], _huber),
    **dict.fromkeys(["GeoMean", "geo_mean"], _of_nonnegatives(_geo_mean)),
}
