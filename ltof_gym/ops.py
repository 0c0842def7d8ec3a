"""One array vocabulary, so that a formula is written once.

Each function takes NumPy arrays, torch tensors, or NumPy object arrays of casadi symbols, and
returns the same kind. Arithmetic, comparisons, ``&``, ``|``, ``~``, indexing, ``reshape`` and
``sum(-1)`` already work on all three, and a Python number may stand for an array.
Wrap a NumPy constant in `like` before it meets an argument.

Examples
--------
>>> import numpy as np
>>> def cost(x, price):
...     return ops.dot(price, ops.relu(x - ops.like(np.ones(2), x)))
>>> from ltof_gym import ops
>>> cost(np.array([[3.0, 0.0]]), np.array([[2.0, 5.0]]))
array([4.])
"""

import sys
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ltof_gym._core.symbols import Symbols, apply_to_symbols

type Array = Any


def is_tensor(value: object) -> bool:
    """Whether `value` is a torch tensor, without importing torch."""
    if type(value) is np.ndarray or "torch" not in sys.modules:
        return False
    return isinstance(value, sys.modules["torch"].Tensor)


def is_symbolic(value: object) -> bool:
    """Whether `value` is an array of casadi symbols."""
    return isinstance(value, np.ndarray) and value.dtype.hasobject


def like(constant: Any, array: Array) -> Array:
    """`constant` with the kind, precision and device of `array`."""
    if is_tensor(array):
        if is_tensor(constant):
            return constant
        if min(getattr(constant, "strides", ()), default=0) < 0:
            constant = constant.copy()
        # Copied, because torch cannot share a read-only array.
        return sys.modules["torch"].tensor(constant, dtype=_precision(array), device=array.device)
    return np.asarray(constant)


def evaluate(formula: Callable[..., Array], *arrays: Array) -> Array:
    """A user's ``formula(*arrays)``, in which a comparison counts as 0 or 1 on every back end."""
    first = arrays[0]
    if not is_tensor(first):
        return formula(*(a.view(Symbols) if a.dtype.hasobject else a for a in arrays))
    try:
        result = formula(*arrays)
    except RuntimeError:
        # Torch can't subtract a truth value. Converting them slows every call, so it comes second.
        from ltof_gym._core.truth_values import TruthAsNumbers

        with TruthAsNumbers(first.dtype):
            result = formula(*arrays)
    if is_tensor(result):
        return result if result.dtype == first.dtype else result.to(first.dtype)
    return result


def _precision(tensor: Array) -> Any:
    """The type of the numbers that meet `tensor`. A comparison has lost its own."""
    torch = sys.modules["torch"]
    return torch.float64 if tensor.dtype == torch.bool else tensor.dtype


def _elementwise(numpy_name: str, torch_name: str, casadi_name: str) -> Callable[..., Array]:
    numeric = getattr(np, numpy_name)

    def apply(*arrays: Array) -> Array:
        for array in arrays:
            if is_tensor(array):
                return getattr(sys.modules["torch"], torch_name)(*(like(a, array) for a in arrays))
            if is_symbolic(array):
                return apply_to_symbols(casadi_name, *arrays)
        return numeric(*arrays)

    apply.__name__ = numpy_name
    apply.__doc__ = f"Elementwise ``numpy.{numpy_name}``."
    return apply


abs = _elementwise("abs", "abs", "fabs")
sqrt = _elementwise("sqrt", "sqrt", "sqrt")
exp = _elementwise("exp", "exp", "exp")
log = _elementwise("log", "log", "log")
log1p = _elementwise("log1p", "log1p", "log1p")
sin = _elementwise("sin", "sin", "sin")
cos = _elementwise("cos", "cos", "cos")
tanh = _elementwise("tanh", "tanh", "tanh")
floor = _elementwise("floor", "floor", "floor")
maximum = _elementwise("maximum", "maximum", "fmax")
minimum = _elementwise("minimum", "minimum", "fmin")
greater = _elementwise("greater", "gt", "gt")
_where = _elementwise("where", "where", "if_else")


def where(condition: Array, if_true: Array, if_false: Array) -> Array:
    """Elementwise choice, by a comparison such as ``x >= 0``."""
    model = next(filter(is_tensor, (if_true, if_false, condition)), None)
    if model is None:
        return _where(condition, if_true, if_false)
    # Torch gives a number the other choice's precision, but two numbers only single precision.
    choices = (
        value if type(value) is float and model is not condition else like(value, model)
        for value in (if_true, if_false)
    )
    return sys.modules["torch"].where(like(condition, model).bool(), *choices)


def relu(x: Array) -> Array:
    """The positive part."""
    return x.relu() if is_tensor(x) else maximum(x, 0.0)


def clip(x: Array, lower: Array, upper: Array) -> Array:
    """`x` held between `lower` and `upper`."""
    if is_tensor(x):
        return x.clamp(like(lower, x), like(upper, x))
    return minimum(maximum(x, lower), upper)


def dot(a: Array, b: Array) -> Array:
    """Inner product along the last axis."""
    return (a * b).sum(-1)


def amax(x: Array, axis: int = -1) -> Array:
    """The largest entry along an axis."""
    if is_symbolic(x):
        return reduce(maximum, np.moveaxis(x[None], axis + 1 if axis >= 0 else axis, 0))[0]
    return x.amax(axis) if is_tensor(x) else x.max(axis)


def water_level(x: Array) -> Array:
    """The level above which the entries along the last axis sum to 1. Not for symbols.

    It is the largest of ``(sum of the k largest entries - 1) / k`` over ``k``.
    """
    if is_tensor(x):
        overrides = sys.modules["torch"].overrides
        # Lets a tracer take this as one operation, which needs no sort.
        if overrides.has_torch_function((x,)):
            return overrides.handle_torch_function(water_level, (x,), x)
        if x.is_cpu and not x.requires_grad:
            # NumPy sorts short rows several times faster.
            return sys.modules["torch"].as_tensor(water_level(x.numpy()))
    descending = x.sort(-1, descending=True)[0] if is_tensor(x) else -np.sort(-x, -1)
    return amax((descending.cumsum(-1) - 1) / like(np.arange(1.0, x.shape[-1] + 1), x))


def matvec(matrix: Any, x: Array) -> Array:
    """``matrix @ row`` for each row of `x`. `matrix` is a dense or SciPy sparse constant."""
    if is_symbolic(x):
        import casadi
        from scipy import sparse

        constant = casadi.DM(sparse.csc_matrix(matrix))
        rows = [to_symbols(constant @ from_symbols(row)) for row in x]
        return np.concatenate(rows)
    if not hasattr(matrix, "tocoo"):
        return x @ like(matrix, x).T
    if not is_tensor(x):
        return (matrix @ x.T).T
    entries = matrix.tocoo()
    rows, columns = (
        sys.modules["torch"].tensor(index, device=x.device).long()
        for index in (entries.row, entries.col)
    )
    terms = x.index_select(-1, columns) * like(entries.data, x)
    return x.new_zeros((*x.shape[:-1], matrix.shape[0])).index_add(-1, rows, terms)


def quadratic(matrix: Any, x: Array) -> Array:
    """``row' matrix row`` for each row of `x`."""
    return dot(matvec(matrix, x), x)


def concatenate(arrays: Sequence[Array], axis: int = -1) -> Array:
    """Join arrays along an existing axis."""
    for array in arrays:
        if is_tensor(array):
            return sys.modules["torch"].cat([like(a, array) for a in arrays], axis)
    return np.concatenate(arrays, axis)


def stack(arrays: Sequence[Array]) -> Array:
    """Join arrays of one value a row into columns. A number is the same in every row."""
    model = next((array for array in arrays if getattr(array, "ndim", 0)), np.zeros(()))
    columns = (a if getattr(a, "ndim", 0) else _filled(a, model) for a in arrays)
    return concatenate([column[..., None] for column in columns])


def _filled(number: Any, model: Array) -> Array:
    return (
        like(number, model).expand(model.shape)
        if is_tensor(model)
        else np.full(model.shape, number)
    )


def to_symbols(column: Any) -> Array:
    """A casadi column as one row that this module's functions accept."""
    import casadi

    row = np.empty((1, column.numel()), dtype=object)
    for index, entry in enumerate(casadi.vertsplit(casadi.densify(column)) if row.size else ()):
        row[0, index] = entry
    return row.view(Symbols)


def from_symbols(array: Array) -> Any:
    """The entries of an array of symbols as a casadi column."""
    import casadi

    return casadi.vertcat(casadi.SX(0, 1), *np.ravel(array).tolist())
