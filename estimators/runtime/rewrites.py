"""Torch operations written in terms of the few that a program has.

Each rule takes the arguments of the ATen operator of its name. An operator that has no rule here
goes through torch's own table of decompositions.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def one_hot(index: Tensor, num_classes: int = -1) -> Tensor:
    """Torch's own version reads the indices to check their range."""
    count = int(index.max()) + 1 if num_classes < 0 else num_classes
    return (index[..., None] == torch.arange(count)).long()


def _extreme(sign: float) -> Callable[..., Any]:
    """``max`` for +1 and ``min`` for -1, in each of their three forms."""

    def rule(x: Tensor, other: Tensor | int | None = None, keepdim: bool = False) -> Any:
        if isinstance(other, Tensor):
            return (torch.maximum if sign > 0 else torch.minimum)(x, other)
        values = (x.amax if sign > 0 else x.amin)([] if other is None else other, keepdim)
        return values if other is None else (values, _argmax(x * sign, other, keepdim))

    return rule


def _argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if dim is None:
        x, dim = x.flatten(), 0
    x = x.movedim(dim, -1)
    last = x.shape[-1] - 1
    # Counting down makes the first of several equal entries win, as in torch.
    found = last - ((x == x.amax(-1, True)) * torch.arange(last, -1, -1)).amax(-1)
    return found.unsqueeze(dim) if keepdim else found


def _pick(x: Tensor, index: Tensor) -> Tensor:
    """Entries along the last axis of `x`, where the index is itself computed."""
    return torch.where(index[..., None] == torch.arange(x.shape[-1]), x, 0).sum(-1)


def _gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    x, index = x.movedim(dim, -1), index.movedim(dim, -1)
    x = x[tuple(slice(length) for length in index.shape[:-1])]
    return _pick(x[..., None, :], index).movedim(-1, dim)


def _index(x: Tensor, indices: list[Tensor | None]) -> Tensor:
    if any(index is None or index.dtype == torch.bool for index in indices):
        return NotImplemented
    flat: Any = 0
    for length, index in zip(x.shape, indices, strict=False):
        assert index is not None
        flat = flat * length + torch.where(index < 0, index + length, index)
    rest = x.shape[len(indices) :]
    return _pick(x.reshape(-1, rest.numel()).T, flat[..., None]).reshape(flat.shape + rest)


def _scatter(x: Tensor, dim: int, index: Tensor, source: Any) -> Tensor:
    places = torch.arange(x.shape[dim]).view([-1] + [1] * (x.ndim - 1 - dim % x.ndim))
    for k in range(index.shape[dim]):
        value = source.narrow(dim, k, 1) if isinstance(source, Tensor) else source
        x = torch.where(index.narrow(dim, k, 1) == places, value, x)
    return x


def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Tensor:
    """Each entry gathers its own terms, padded with zeros, so a sparse product stays sparse."""
    if not len(index):
        return x * 1
    targets, order = index.sort(stable=True)
    ranks = torch.arange(len(index)) - torch.searchsorted(targets, targets)
    terms = torch.full((x.shape[dim], int(ranks.max()) + 1), len(index))
    terms[targets, ranks] = order
    source = source.movedim(dim, -1)
    padded = torch.cat([source, source.new_zeros((*source.shape[:-1], 1))], -1)
    return x + (padded[..., terms].sum(-1) * alpha).movedim(-1, dim)


def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    for side, limit in ((torch.maximum, min), (torch.minimum, max)):
        if limit is not None:
            x = side(x, torch.as_tensor(limit, dtype=x.dtype))
    return x


def _power(x: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, Tensor):
        return NotImplemented
    cheap = {1: lambda: x * 1, 2: lambda: x * x, 3: lambda: x * x * x, 0.5: lambda: x.sqrt()}
    return cheap[exponent]() if exponent in cheap else NotImplemented


def _mean(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = x.sum(dim, keepdim)
    return total / (x.numel() // max(total.numel(), 1))


def _variance(
    x: Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> Tensor:
    squares = (x - x.mean(dim, True)).square().sum(dim, keepdim)
    return squares / (x.numel() // squares.numel() - (1 if correction is None else correction))


def _divide(x: Tensor, y: Any, *, rounding_mode: str | None = None) -> Tensor:
    return NotImplemented if rounding_mode is None else getattr(x / y, rounding_mode)()


def _scaled(sign: float) -> Callable[..., Tensor]:
    return lambda x, y, alpha=1: NotImplemented if alpha == 1 else x + y * (sign * alpha)


def _scaled_product(
    bias: Tensor, x: Tensor, y: Tensor, beta: float = 1, alpha: float = 1
) -> Tensor:
    return NotImplemented if beta == alpha == 1 else torch.addmm(bias * beta, x, y * alpha)


#: A rule that returns NotImplemented leaves the operator to the program's own instruction.
REWRITES: dict[str, Callable[..., Any]] = {
    "add": _scaled(1),
    "sub": _scaled(-1),
    "rsub": lambda x, y, alpha=1: torch.as_tensor(y, dtype=x.dtype) - x * alpha,
    "div": _divide,
    "pow": _power,
    "neg": lambda x: x * -1,
    "reciprocal": lambda x: torch.ones((), dtype=x.dtype) / x,
    "rsqrt": lambda x: x.sqrt().reciprocal(),
    "log1p": lambda x: (1 + x).log(),
    "expm1": lambda x: x.exp() - 1,
    "ceil": lambda x: -(-x).floor(),
    "trunc": lambda x: x.sign() * x.abs().floor(),
    "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "sigmoid": lambda x: (1 + (-x).exp()).reciprocal(),
    "relu": lambda x: _clamp(x, 0),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, limit: _clamp(x, None, limit),
    "gt": lambda x, y: torch.as_tensor(y, dtype=torch.float64) < x,
    "ge": lambda x, y: torch.as_tensor(y, dtype=torch.float64) <= x,
    "ne": lambda x, y: (x == y) == 0,
    "isnan": lambda x: x != x,
    "logical_not": lambda x: x == 0,
    "logical_and": lambda x, y: x.bool() * y.bool(),
    "logical_or": lambda x, y: torch.maximum(x.bool(), y.bool()),
    "bitwise_not": lambda x: x == 0 if x.dtype == torch.bool else -1 - x,
    "bitwise_and": lambda x, y: x.logical_and(y) if x.dtype == torch.bool else NotImplemented,
    "bitwise_or": lambda x, y: x.logical_or(y) if x.dtype == torch.bool else NotImplemented,
    "any": lambda x, dim=(), keepdim=False: x.bool().amax(dim, keepdim),
    "all": lambda x, dim=(), keepdim=False: ~(~x.bool()).amax(dim, keepdim),
    "amin": lambda x, dim=(), keepdim=False: -(-x).amax(dim, keepdim),
    "max": _extreme(1),
    "min": _extreme(-1),
    "argmax": _argmax,
    "argmin": lambda x, dim=None, keepdim=False: _argmax(-x, dim, keepdim),
    "mean": _mean,
    "var": _variance,
    "var_mean": lambda x, dim=None, *, correction=None, keepdim=False: (
        _variance(x, dim, correction=correction, keepdim=keepdim),
        x.mean(dim, keepdim),
    ),
    "gather": _gather,
    "index": _index,
    "index_select": lambda x, dim, index: x.movedim(dim, 0)[index].movedim(0, dim),
    "index_add": _index_add,
    "scatter": _scatter,
    # Torch's own rules for these two import its compiler, which takes a second.
    "addcmul": lambda x, y, z, value=1: x + y * z * value,
    "addmm": _scaled_product,
    "mv": lambda matrix, x: (matrix @ x[:, None])[:, 0],
    "dot": lambda x, y: (x * y).sum(),
    "bmm": lambda x, y: (x[:, :, None] * y.mT[:, None]).sum(-1),
}
