"""Turning a fitted estimator into JSON and arrays.

A JSON scalar or list stands for itself. Anything else is an object with one tag, such as
``{"array": "3"}``. `decoding` reads the same tags.
"""

import dataclasses
import math
import types
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.pipeline import Pipeline
from torch import nn

from ltof_gym.problems import Problem
from ltof_gym.systems import ControlSystem

#: Modules whose classes a file may name. Their instances are rebuilt without a constructor.
TRUSTED_MODULES = ("ltof_gym.", "estimators.", "torch.nn.modules.")
FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, np.ufunc)
_BLANK_MODULE = vars(nn.Module())


def is_trusted(kind: type) -> bool:
    """Whether a file may ask for this class without the user passing it."""
    return kind is Pipeline or kind.__module__.startswith(TRUSTED_MODULES)


def name_of(thing: Any) -> str:
    """A trusted class as ``module:name``; a user's class or function by name, as it may move."""
    if isinstance(thing, type) and is_trusted(thing):
        return f"{thing.__module__}:{thing.__qualname__}"
    return str(thing.__name__)


def numbers_of(value: Any, path: str = "", depth: int = 3) -> Iterator[tuple[str, np.ndarray]]:
    """The numeric attributes of a user's problem or plant, by which it is recognised again."""
    if isinstance(value, int | float | np.number | np.ndarray):
        if np.asarray(value).dtype.kind in "biuf":
            yield path, np.asarray(value, dtype=float)
    elif depth and isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from numbers_of(item, f"{path}[{key!r}]", depth - 1)
    elif depth and (not path or is_trusted(type(value))):
        for key, item in (value.__getstate__() or {}).items():
            yield from numbers_of(item, f"{path}.{key}", depth - 1)


class Encoder:
    """Encodes one value, and collects the arrays that it refers to."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        # Holding each object keeps its id from being reused.
        self.seen: dict[int, tuple[int, Any]] = {}

    def encode(self, value: Any, path: str) -> Any:
        """`value` as JSON. `path` says where it sits, for errors."""
        if isinstance(value, np.generic):
            return {"scalar": self.encode(np.array(value), path)}
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if type(value) is list:
            return [self.encode(item, f"{path}[{index}]") for index, item in enumerate(value)]
        if type(value) in (tuple, set, frozenset):
            return {type(value).__name__: self.encode(list(value), path)}
        if isinstance(value, slice | range):
            return {type(value).__name__: self.encode([value.start, value.stop, value.step], path)}
        if isinstance(value, dict):
            pairs = [
                [self.encode(k, path), self.encode(v, f"{path}.{k}")] for k, v in value.items()
            ]
            return {"dict": pairs}
        if isinstance(value, PurePath | torch.device):
            return str(value)
        if isinstance(value, (type, *FUNCTIONS)):
            return {"named": name_of(value)}
        if id(value) in self.seen:
            return {"same": self.seen[id(value)][0]}
        index = len(self.seen)
        self.seen[id(value)] = (index, value)
        return {"shared": [index, self.encode_object(value, path)]}

    def encode_object(self, value: Any, path: str) -> Any:
        kind = type(value)
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OU":
                items = self.encode(value.ravel().tolist(), path)
                return {"items": [value.dtype.kind, list(value.shape), items]}
            return {"array": [self.store(value), value.flags.fnc]}
        if isinstance(value, torch.Tensor):
            tag = "parameter" if isinstance(value, nn.Parameter) else "tensor"
            return {tag: [self.encode(value.numpy(force=True), path), value.requires_grad]}
        if sparse.issparse(value):
            entries = value.tocoo()
            parts = [value.format, value.shape, entries.data, entries.row, entries.col]
            return {"sparse": self.encode(parts, path)}
        if isinstance(value, np.random.RandomState | np.random.Generator):
            return self.encode_foreign(value, path)
        if isinstance(value, Problem | ControlSystem) and not is_trusted(kind):
            return {"passed": [name_of(kind), self.encode(dict(numbers_of(value)), path)]}
        if isinstance(value, tuple):
            return {"record": [name_of(kind), self.encode(list(value), path)]}
        if not is_trusted(kind) and kind.__module__.startswith("sklearn."):
            return self.encode_foreign(value, path)
        state = value.__getstate__() or {}
        ours = (
            is_trusted(kind) or any(map(is_trusted, kind.__mro__)) or hasattr(value, "get_params")
        )
        if not isinstance(state, dict) or not (ours or dataclasses.is_dataclass(value)):
            raise ValueError(f"{path} is a {kind.__name__}, which can't be saved without pickle.")
        if isinstance(value, nn.Module):
            # Torch's empty hook tables change between its releases, so they are built afresh.
            state = {
                k: v for k, v in state.items() if k not in _BLANK_MODULE or v != _BLANK_MODULE[k]
            }
        return {"object": [name_of(kind), self.encode(state, path)]}

    def encode_foreign(self, value: Any, path: str) -> Any:
        import skops.io

        try:
            content = skops.io.dumps(value)
        except TypeError as error:
            raise ValueError(f"{path} can't be saved without pickle: {error}") from error
        return {"skops": self.store(np.frombuffer(content, dtype=np.uint8))}

    def store(self, array: np.ndarray) -> str:
        key = str(len(self.arrays))
        self.arrays[key] = np.array(array, order="C")
        return key
