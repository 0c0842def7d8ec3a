"""The nonlinear operations of a `TapeFormula`, each with its values and its cvxpy counterpart.

An elementwise operation gets arguments of shape (rows, size), and a reduction gets
(rows, size, width). Both return (rows, size). Any settings follow the arguments.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ltof_gym import ops

#: Gradients are taken no nearer than this to the edge of a domain, where they are infinite.
EDGE = 1e-9
#: How far outside a domain a solver's rounding may leave a value.
ROUNDING = 1e-6
CONVEX, CONCAVE = 1, -1


class Operation(NamedTuple):
    """`atom` takes the cvxpy module first, and is `None` where the operation is not convex."""

    values: Callable[..., ops.Array]
    atom: Callable[..., Any] | None = None
    curvature: int = CONVEX
    reduces: bool = False


def _in_domain(a: ops.Array) -> ops.Array:
    """The argument of a function of non-negative numbers."""
    if ops.is_tensor(a):
        # Training visits points outside the domain, and needs a gradient that leads back.
        return a.detach().clamp(min=EDGE) + (a - a.detach())
    return a if ops.is_symbolic(a) else np.where((a < 0) & (a > -ROUNDING), 0.0, a)


def _power(a: ops.Array, exponent: float) -> ops.Array:
    return (a if exponent > 0 and exponent % 1 == 0 else _in_domain(a)) ** exponent


def _relative_entropy(a: ops.Array, b: ops.Array) -> ops.Array:
    if ops.is_tensor(a) or ops.is_symbolic(a) or ops.is_symbolic(b):
        return _in_domain(a) * ops.log(_in_domain(a) / _in_domain(b))
    from scipy.special import rel_entr

    return rel_entr(_in_domain(a), _in_domain(b))


def _huber(a: ops.Array, threshold: float) -> ops.Array:
    inner = ops.clip(a, -threshold, threshold)
    return inner * (2 * a - inner)


def _norm(a: ops.Array, order: float) -> ops.Array:
    if order < 1:
        return _power(a, order).sum(-1) ** (1 / order)
    if ops.is_tensor(a):
        return a.norm(order, -1)
    return ((a if order == 2 else ops.abs(a)) ** order).sum(-1) ** (1 / order)


def _log_sum_exp(a: ops.Array) -> ops.Array:
    peak = ops.amax(a)
    return peak + ops.log(ops.exp(a - peak[..., None]).sum(-1))


def _sum_largest(a: ops.Array, count: float) -> ops.Array:
    if ops.is_symbolic(a):
        # Symbols can't be sorted, so try each entry as the threshold.
        return -ops.amax(-count * a - ops.relu(a[..., None, :] - a[..., None]).sum(-1))
    descending = a.sort(-1, descending=True)[0] if ops.is_tensor(a) else -np.sort(-a, -1)
    return ops.dot(descending, ops.like(np.clip(count - np.arange(a.shape[-1]), 0.0, 1.0), a))


def _geometric_mean(a: ops.Array, *weights: float) -> ops.Array:
    return ops.exp(ops.dot(ops.log(_in_domain(a)), ops.like(np.array(weights), a)))


def _quadratic_form(a: ops.Array, matrix: ops.Array) -> ops.Array:
    return ops.dot(ops.dot(matrix.reshape(*a.shape, a.shape[-1]), a[..., None, :]), a)


def _by_row(cp: Any, atom: Callable[[Any], Any], a: Any) -> Any:
    return cp.hstack([atom(a[index]) for index in range(a.shape[0])])


def _power_atom(cp: Any, a: Any, exponent: float) -> Any:
    # cvxpy reads other even powers as defined for non-negative arguments only.
    return cp.power(cp.abs(a) if exponent > 0 and exponent % 2 == 0 else a, exponent)


OPERATIONS = {
    "product": Operation(lambda a, b: a * b),
    "reciprocal": Operation(lambda a: 1 / a, lambda cp, a: cp.inv_pos(a)),
    "square": Operation(lambda a: a * a, lambda cp, a: cp.square(a)),
    "power": Operation(_power, _power_atom),
    "root": Operation(_power, _power_atom, CONCAVE),
    "maximum": Operation(ops.maximum, lambda cp, a, b: cp.maximum(a, b)),
    "huber": Operation(_huber, lambda cp, a, threshold: cp.huber(a, threshold)),
    "exp": Operation(ops.exp, lambda cp, a: cp.exp(a)),
    "xexp": Operation(lambda a: a * ops.exp(a), lambda cp, a: cp.xexp(cp.pos(a))),
    "log": Operation(lambda a: ops.log(_in_domain(a)), lambda cp, a: cp.log(a), CONCAVE),
    "rel_entr": Operation(_relative_entropy, lambda cp, a, b: cp.rel_entr(a, b)),
    "sin": Operation(ops.sin),
    "cos": Operation(ops.cos),
    "tanh": Operation(ops.tanh),
    "choice": Operation(lambda test, a, b: ops.where(ops.greater(test, 0.0), a, b)),
    "max": Operation(ops.amax, lambda cp, a: cp.max(a, axis=1), reduces=True),
    "length": Operation(lambda a: _norm(a, 2.0), lambda cp, a: cp.norm(a, 2, axis=1), reduces=True),
    "norm": Operation(
        _norm, lambda cp, a, order: _by_row(cp, lambda row: cp.pnorm(row, order), a), reduces=True
    ),
    "concave_norm": Operation(
        _norm, lambda cp, a, order: _by_row(cp, lambda row: cp.pnorm(row, order), a), CONCAVE, True
    ),
    "log_sum_exp": Operation(_log_sum_exp, lambda cp, a: cp.log_sum_exp(a, axis=1), reduces=True),
    "sum_largest": Operation(
        _sum_largest,
        lambda cp, a, count: _by_row(cp, lambda row: cp.sum_largest(row, count), a),
        reduces=True,
    ),
    "geo_mean": Operation(
        _geometric_mean,
        lambda cp, a, *weights: _by_row(cp, lambda row: cp.geo_mean(row, list(weights)), a),
        CONCAVE,
        True,
    ),
    "quad_over_lin": Operation(
        lambda a, b: ops.dot(a, a) / _in_domain(b[..., 0]),
        lambda cp, a, b: cp.hstack([cp.quad_over_lin(a[i], b[i, 0]) for i in range(a.shape[0])]),
        reduces=True,
    ),
    "quad_form": Operation(_quadratic_form, reduces=True),
}


def degree(operation: str, settings: tuple[float, ...]) -> float | None:
    """The power by which the result grows when all arguments grow alike, if there is one."""
    if operation in ("power", "root"):
        return settings[0]
    if operation in ("huber", "exp", "xexp", "log", "log_sum_exp"):
        return None
    return {"square": 2.0, "quad_form": 2.0, "reciprocal": -1.0}.get(operation, 1.0)
