"""The SOAP optimizer of Vyas et al.: Adam in the eigenbasis of each weight matrix's gradients.

A rollout makes a gradient dear and the networks are small, so it pays to get more from each step.
"""

import math
from typing import Any

import torch
from torch import Tensor

from estimators.training.learner import Optimizer

MOMENTUM, DECAY = 0.9, 0.97
STEPS_PER_BASIS = 10
#: A gradient is cut down to this many times the size of the recent ones.
CLIP = 2.0


class Soap(Optimizer):
    """SOAP for matrices, and Adam for other parameters."""

    def move(self, parameters: list[Tensor], gradients: list[Any], rate: float) -> None:
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.sub_(_direction(gradient, self.state.setdefault(parameter, {})), alpha=rate)


def _direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    if not state:
        state.update(steps=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        if gradient.ndim == 2:
            state["grams"] = [gradient.new_zeros(size, size) for size in gradient.shape]
    size = float(gradient.norm())
    if not 0 < size < math.inf:
        return torch.zeros_like(gradient)
    usual = state.get("size", size)
    clipped = min(size, CLIP * usual)
    state["size"] = 0.9 * usual + 0.1 * clipped if state["steps"] > 5 else size
    if state["steps"] > 5 and clipped < size:
        gradient = gradient * (clipped / size)
    steps = state["steps"] = state["steps"] + 1
    mean = state["mean"].lerp_(gradient, 1 - MOMENTUM)
    if gradient.ndim == 2:
        for gram, side in zip(state["grams"], (gradient, gradient.T), strict=True):
            gram.addmm_(side, side.T, beta=DECAY)
        if steps < 4 or steps % STEPS_PER_BASIS == 0:
            _renew_bases(state)
        left, right = state["bases"]
        gradient, mean = left.T @ gradient @ right, left.T @ mean @ right
    square = state["square"].mul_(DECAY).addcmul_(gradient, gradient, value=1 - DECAY)
    unbiased = (1 - DECAY**steps) ** 0.5 / (1 - MOMENTUM**steps)
    direction = (mean / square.sqrt().add_(1e-12)).mul_(unbiased).clamp_(-3, 3)
    return left @ direction @ right.T if gradient.ndim == 2 else direction


def _renew_bases(state: dict[str, Any]) -> None:
    """Turn to the present eigenvectors, and carry the squared gradients along."""
    grams = [gram.double() for gram in state["grams"]]
    bases = [torch.linalg.eigh(gram)[1].to(state["mean"]) for gram in grams]
    if "bases" in state:
        left, right = ((new.T @ old) ** 2 for new, old in zip(bases, state["bases"], strict=True))
        state["square"] = left @ state["square"] @ right.T
    state["bases"] = bases
