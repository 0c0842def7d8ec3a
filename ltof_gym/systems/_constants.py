"""Holding NumPy constants ready as tensors, so that a rollout converts each only once."""

import sys
from functools import cached_property
from typing import Any

from ltof_gym import ops
from ltof_gym._core.specification import Frozen
from ltof_gym.ops import Array


class HasConstants(Frozen):
    """A specification whose array attributes meet NumPy arrays, tensors and symbols alike."""

    @cached_property
    def _tensors(self) -> dict[tuple[Any, ...], Array]:
        return {}

    def constant(self, name: str, like: Array) -> Array:
        """The attribute `name`, with the kind, precision and device of `like`."""
        if not ops.is_tensor(like):
            return getattr(self, name)
        key = (name, like.dtype, like.device)
        tensor = self._tensors.get(key)
        if tensor is None:
            tensor = ops.like(getattr(self, name), like)
            # A tracer's stand-in, or a tensor from inference mode, would spoil later training.
            if type(tensor) is sys.modules["torch"].Tensor and not tensor.is_inference():
                self._tensors[key] = tensor
        return tensor
