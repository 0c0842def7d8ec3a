"""The atoms that cvxpy calls affine, as forms. Products of two unknowns become nodes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from ltof_gym.problems.cvxpy_model.tape import Form, scaled

if TYPE_CHECKING:
    from ltof_gym.problems.cvxpy_model.expressions import Translator

#: The most pairs of entries that one product of two unknown matrices may multiply.
MAX_PRODUCTS = 5_000_000
REARRANGING = (
    *("index", "special_index", "reshape", "transpose", "Promote", "broadcast_to", "Hstack"),
    *("Vstack", "Concatenate", "diag_vec", "diag_mat", "upper_tri", "Wrap", "real", "conj"),
)


def positions(expression: Any) -> np.ndarray:
    """The row of each entry of an expression, in the expression's shape."""
    return np.arange(expression.size).reshape(expression.shape)


def grouped(atom: Any) -> np.ndarray:
    """The rows of the first argument that each result of a reduction reads: (results, width)."""
    rows, axis = positions(atom.args[0]), getattr(atom, "axis", None)
    if axis is not None:
        axes = np.atleast_1d(axis)
        rows = np.moveaxis(rows, axes, range(-len(axes), 0))
    return rows.reshape(atom.size, rows.size // atom.size)


def totals(form: Form, groups: np.ndarray) -> Form:
    """The sum of the rows in each group."""
    starts = np.arange(len(groups) + 1) * groups.shape[1]
    shape = (len(groups), form.shape[0])
    return Form((np.ones(groups.size), groups.ravel(), starts), shape) @ form


def _rearrange(model: Translator, atom: Any) -> Form:
    """Let cvxpy move numbered entries, so that its own order and broadcasting rules apply."""
    starts = np.cumsum([1] + [argument.size for argument in atom.args])
    labels = [positions(a) + float(s) for a, s in zip(atom.args, starts, strict=False)]
    rows = np.asarray(atom.numeric(labels)).astype(np.int64).ravel()
    forms = [model.form(argument) for argument in atom.args]
    if len(forms) == 1 and rows.all():
        return forms[0][rows - 1]
    # Label 0 marks an entry that is always zero, as off a diagonal.
    return model.tape.stack([model.tape.constant(0.0), *forms])[rows]


def _products(model: Translator, atom: Any, *rows: np.ndarray) -> Form:
    """The products of the paired rows of the two arguments."""
    picks = [np.ravel(part) for part in np.broadcast_arrays(*rows)]
    for known, other in ((0, 1), (1, 0)):
        if model.is_fixed(atom.args[known]):
            weights = model.value(atom.args[known]).ravel()[picks[known]]
            return scaled(model.form(atom.args[other])[picks[other]], weights)
    if len(picks[0]) > MAX_PRODUCTS:
        raise ValueError(
            f"A product in the model multiplies {len(picks[0]):,} pairs of unknown entries; "
            f"the limit is {MAX_PRODUCTS:,}."
        )
    left, right = (model.form(arg)[pick] for arg, pick in zip(atom.args, picks, strict=True))
    return model.tape.apply("product", left, right)


def _multiply(model: Translator, atom: Any) -> Form:
    return _products(model, atom, *map(positions, atom.args))


def _divide(model: Translator, atom: Any) -> Form:
    numerator, denominator = model.broadcast(atom)
    if not model.is_fixed(atom.args[1]):
        return model.tape.apply("product", numerator, model.tape.apply("reciprocal", denominator))
    divisors = np.broadcast_to(model.value(atom.args[1]), atom.shape).ravel()
    if not divisors.all():
        raise ValueError(f"The model divides by zero in {model.describe(atom)}.")
    return scaled(numerator, 1 / divisors)


def _matmul(model: Translator, atom: Any) -> Form:
    left, right = atom.args
    if not left.shape or not right.shape:
        return _multiply(model, atom)
    if left.ndim <= 2 and right.ndim <= 2:
        inner = right.shape[0]
        if model.is_fixed(left):
            matrix = model.matrix(left, (-1, inner))
            return _kron(matrix, sparse.eye_array(right.size // inner)) @ model.form(right)
        if model.is_fixed(right):
            matrix = model.matrix(right, (inner, -1))
            return _kron(sparse.eye_array(left.size // inner), matrix.T) @ model.form(left)
    columns = positions(right) if right.ndim > 1 else positions(right)[:, None]
    rows = np.atleast_2d(positions(left))[..., None, :]
    terms = _products(model, atom, rows, np.swapaxes(columns, -1, -2)[..., None, :, :])
    return totals(terms, np.arange(terms.shape[0]).reshape(atom.size, -1))


def _kron(left: Any, right: Any) -> Form:
    for identity, other in ((left, right), (right, left)):
        if identity.shape == (1, 1) and identity.format == "dia":
            return Form(other)
    return Form(sparse.kron(left, right, format="csr"))


def _kronecker(model: Translator, atom: Any) -> Form:
    left, right = map(positions, atom.args)
    ones = np.ones_like
    return _products(model, atom, np.kron(left, ones(right)), np.kron(ones(left), right))


def _convolve(model: Translator, atom: Any) -> Form:
    left, right = (np.arange(argument.size) for argument in atom.args)
    terms = _products(model, atom, left[:, None], right)
    results = np.add.outer(left, right).ravel()
    return Form((np.ones(len(results)), (results, np.arange(len(results))))) @ terms


def _cumsum(model: Translator, atom: Any) -> Form:
    shape, axis = (atom.args[0].shape or (1,), atom.axis)
    if axis is None:
        shape, axis = (atom.size,), 0
    axis %= len(shape)
    before, after = (sparse.eye_array(int(np.prod(s))) for s in (shape[:axis], shape[axis + 1 :]))
    running = _kron(before, _kron(Form(np.tri(shape[axis])), after))
    return running @ model.form(atom.args[0])


def _trace(model: Translator, atom: Any) -> Form:
    diagonals = np.diagonal(positions(atom.args[0]), axis1=-2, axis2=-1)
    return totals(model.form(atom.args[0]), diagonals.reshape(atom.size, -1))


LINEAR_ATOMS: dict[str, Callable[[Translator, Any], Form]] = {
    **dict.fromkeys(REARRANGING, _rearrange),
    "AddExpression": lambda model, atom: model.tape.add(*model.broadcast(atom)),
    "NegExpression": lambda model, atom: -model.form(atom.args[0]),
    "Sum": lambda model, atom: totals(model.form(atom.args[0]), grouped(atom)),
    "multiply": _multiply,
    "DivExpression": _divide,
    "MulExpression": _matmul,
    "kron": _kronecker,
    "conv": _convolve,
    "convolve": _convolve,
    "cumsum": _cumsum,
    "Trace": _trace,
    "trace": _trace,
}
