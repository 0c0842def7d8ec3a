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
from torch import nn

from estimators.storage.migrations import MODULE_TABLES
from estimators.storage.parts import BY_PATH, nearest_part, path_of
from ltof_gym.problems import Problem
from ltof_gym.systems import ControlSystem

#: Others' classes that a file may name by path. They are rebuilt without a constructor.
STOCK = ("torch.nn.modules.", "sklearn.pipeline:Pipeline")
FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, np.ufunc)
_BLANK_MODULE = vars(nn.Module())


def is_ours(kind: type) -> bool:
    """Whether the class is this library's, and not the user's or another library's."""
    return kind.__module__.startswith(("ltof_gym.", "estimators."))


def name_of(thing: Any) -> str:
    """A stock class by its path; a user's class or function by name alone, as it may move."""
    if isinstance(thing, type) and path_of(thing).startswith(STOCK):
        return path_of(thing)
    return str(thing.__name__)


def numbers_of(value: Any, path: str = "", depth: int = 3) -> Iterator[tuple[str, np.ndarray]]:
    """The numeric attributes of a user's problem or plant, by which it is recognised again."""
    if isinstance(value, int | float | np.number | np.ndarray):
        if np.asarray(value).dtype.kind in "biuf":
            yield path, np.asarray(value, dtype=float)
    elif depth and isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from numbers_of(item, f"{path}[{key!r}]", depth - 1)
    elif depth and (not path or is_ours(type(value))):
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
        if isinstance(value, type) and path_of(value) in BY_PATH:
            return {"class": BY_PATH[path_of(value)].tag}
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
        if part := BY_PATH.get(path_of(kind)):
            fields = dict(value.arguments) if part.built else _attributes(value, path)
            if "callbacks" in fields:  # They watch training, and are no part of the model.
                fields = fields | {"callbacks": None}
            part.check(fields.keys() - {"training"})
            return {"part": [part.tag, part.version, self.encode_fields(value, fields, path)]}
        if is_ours(kind):
            raise ValueError(f"{path} is a {kind.__name__}, which is no part of a saved model.")
        if isinstance(value, Problem | ControlSystem):
            return {"passed": [name_of(kind), self.encode(dict(numbers_of(value)), path)]}
        if isinstance(value, tuple):
            return {"record": [name_of(kind), self.encode(list(value), path)]}
        if kind.__module__.startswith("sklearn.") and not path_of(kind).startswith(STOCK):
            return self.encode_foreign(value, path)
        if not (
            isinstance(value, nn.Module)
            or any(map(is_ours, kind.__mro__))
            or hasattr(value, "get_params")
            or dataclasses.is_dataclass(value)
        ):
            raise _needs_pickle(value, path)
        version = base.version if (base := nearest_part(kind)) else 1
        pairs = self.encode_fields(value, _attributes(value, path), path)
        return {"object": [name_of(kind), version, pairs]}

    def encode_fields(self, owner: Any, fields: dict[str, Any], path: str) -> list[list[Any]]:
        buffers = owner._buffers if isinstance(owner, nn.Module) else ()
        nodes = {name: self.encode(item, f"{path}.{name}") for name, item in fields.items()}
        return [
            [name, {"buffer": node} if node and name in buffers else node]
            for name, node in nodes.items()
        ]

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


def _attributes(value: Any, path: str) -> dict[str, Any]:
    state = value.__getstate__() or {}
    if not isinstance(state, dict):
        raise _needs_pickle(value, path)
    if not isinstance(value, nn.Module):
        return state
    # Torch's empty hook tables change between its releases, so they are built afresh.
    state = {k: v for k, v in state.items() if k not in _BLANK_MODULE or v != _BLANK_MODULE[k]}
    for table in MODULE_TABLES:
        state |= state.pop(table, {})
    return state


def _needs_pickle(value: Any, path: str) -> ValueError:
    return ValueError(f"{path} is a {type(value).__name__}, which can't be saved without pickle.")
