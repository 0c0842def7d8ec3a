"""A loop whose length depends on the row, in a form that a program can hold."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def while_loop(
    condition: Callable[..., Tensor],
    body: Callable[..., Sequence[Tensor]],
    state: Sequence[Tensor],
    limit: int,
) -> tuple[Tensor, ...]:
    """For each row, ``while condition(*state): state = body(*state)``, at most `limit` times.

    Parameters
    ----------
    condition : callable
        Gives one bool for each row. It is checked before the first pass.
    body : callable
        Gives tensors of the shapes in `state`. In torch it also sees rows that have stopped, and
        its result for those is dropped.
    state : sequence of Tensor
        Rows first.
    limit : int
    """
    state = tuple(state)
    if torch.overrides.has_torch_function(state):
        traced: Any = torch.overrides.handle_torch_function
        return traced(while_loop, state, condition, body, state, limit)
    for _ in range(limit):
        running = condition(*state)
        if not running.any():
            break
        state = tuple(
            torch.where(running.view(-1, *[1] * (old.ndim - 1)), new, old)
            for new, old in zip(body(*state), state, strict=True)
        )
    return state
