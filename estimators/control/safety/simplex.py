"""A small dense linear program, in tensor operations that the runtime can export."""

import torch
from torch import Tensor

from estimators.runtime.control_flow import while_loop

#: A residual or a pivot below this is rounding error.
NEGLIGIBLE = 1e-11
#: Stands for infinity, which a product with zero would turn into NaN.
HUGE = 1e30


def minimize_hinges(slopes: Tensor, residuals: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """``r = residuals + v @ slopes``, at the `v` with the least ``sum max(low r, high r)``.

    This is the bounded-variable simplex method on the dual, which maximizes ``residuals . y``
    subject to ``slopes @ y = 0`` and ``low <= y <= high``, as in Barrodale and Roberts' method for
    least absolute deviations. The tableau keeps the shape of `slopes`.

    Parameters
    ----------
    slopes : Tensor of shape (rows, n, terms)
        Its first `n` columns are the identity, so the result begins with `v`.
    residuals : Tensor of shape (rows, terms)
        Zero in the first `n` terms.
    low, high : Tensor of shape (terms,) or (rows, terms)
        The slopes of each term for a negative and a positive residual: ``low <= 0 <= high``.
    """
    n, terms = slopes.shape[1:]

    def gains(r: Tensor, y: Tensor) -> Tensor:
        return torch.where(y < high, r, 0.0).maximum(torch.where(y > low, -r, 0.0))

    def pivot(tableau: Tensor, r: Tensor, y: Tensor, basic: Tensor) -> tuple[Tensor, ...]:
        entering = first_largest(gains(r, y))
        column, residual = (tableau * entering[:, None]).sum(2), (r * entering).sum(1, True)
        direction = entering - basic * (column[..., None] * tableau).sum(1)
        direction = torch.where(residual > 0, direction, -direction)
        ends = torch.where(direction > 0, high, low)
        lengths = torch.where(direction.abs() > NEGLIGIBLE, (ends - y) / direction, HUGE)
        leaving = first_largest(-lengths)
        y = torch.where(leaving > 0, ends, y + lengths.amin(1, True) * direction)
        # Where the entering term reaches its own bound first, the basis stays as it is.
        swaps = (leaving * basic).sum(1, True)
        unit = (tableau * leaving[:, None]).sum(2)
        row = (unit[..., None] * tableau).sum(1)
        row = swaps * row / ((row * entering).sum(1, True) + (1 - swaps))
        tableau = tableau - (column - unit)[..., None] * row[:, None]
        basic = basic + entering - leaving
        return tableau, (r - residual * row) * (1 - basic), y, basic

    y = torch.zeros_like(residuals)
    start = slopes, residuals, y, y + (torch.arange(terms) < n)
    return while_loop(
        lambda _, r, y, basic: gains(r, y).amax(1) > NEGLIGIBLE, pivot, start, 5 * terms
    )[1]


def first_largest(values: Tensor) -> Tensor:
    """1 at the first of each row's largest entries, and 0 elsewhere."""
    ranks = torch.arange(values.shape[1], 0, -1, dtype=values.dtype)
    marked = torch.where(values == values.amax(1, True), ranks, 0.0)
    return (ranks == marked.amax(1, True)).to(values.dtype)
