"""Rebuilding an estimator from what `encoding` wrote, without running code from the file."""

import importlib
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import nn

from estimators.storage.encoding import FUNCTIONS, STOCK, name_of, numbers_of
from estimators.storage.parts import BY_TAG, nearest_part, path_of
from estimators.storage.schema import Part, Retired

#: Parts of scikit-learn's regressors that hold only data, beyond those that skops trusts itself.
SKLEARN_DATA = (
    "numpy.dtype",
    "scipy._lib.array_api_compat.numpy._aliases.asarray",
    "scipy.interpolate._bsplines.BSpline",
    "scipy.interpolate._bsplines._BSpline",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.feature_selection._univariate_selection.",
    "sklearn.gaussian_process.kernels.",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.metrics._dist_metrics.",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.model_selection._split.",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.",
    "sklearn.tree._tree.Tree",
)
CONTAINERS = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict, "float": float}


class Decoder:
    """Decodes one value. `passed` holds the user's own objects, classes and functions."""

    def __init__(self, arrays: dict[str, np.ndarray], passed: Iterable[Any]) -> None:
        self.arrays, self.passed = arrays, list(passed)
        self.shared: dict[int, Any] = {}

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        if tag == "shared":
            index, inner = content
            self.shared[index] = self.decode(inner)
            return self.shared[index]
        if tag == "object":
            self.resolve(content[0])  # A missing class is named before anything within it.
        content = self.decode(content)
        match tag:
            case "same":
                return self.shared[content]
            case "scalar":
                return content[()]
            case "slice" | "range":
                return (slice if tag == "slice" else range)(*content)
            case "array":
                # The order in memory decides how BLAS rounds, so it is restored too.
                return np.array(self.arrays[content[0]], order="F" if content[1] else "C")
            case "items":
                kind, shape, items = content
                return (
                    np.fromiter(items, object).astype(str if kind == "U" else object).reshape(shape)
                )
            case "tensor":
                return torch.from_numpy(content[0]).requires_grad_(content[1])
            case "parameter":
                return nn.Parameter(torch.from_numpy(content[0]), content[1])
            case "sparse":
                layout, shape, values, *places = content
                return sparse.coo_array((values, places), shape).asformat(layout)
            case "buffer":
                return nn.Buffer(content)
            case "part":
                return _rebuilt_part(content[0], content[1], dict(content[2]))
            case "object":
                kind, fields = self.resolve(content[0]), dict(content[2])
                base = nearest_part(kind)
                return _instance(kind, base.upgraded(fields, content[1]) if base else fields)
            case "class":
                return _imported(_part(content).path)
            case "named":
                return self.resolve(content)
            case "record":
                return tuple.__new__(self.resolve(content[0]), content[1])
            case "passed":
                return self.same_specification(*content)
            case "skops":
                return self.foreign(self.arrays[content].tobytes())
        return CONTAINERS[tag](content)

    def resolve(self, name: str) -> Any:
        if ":" not in name:
            found = {thing for thing in self.offered_code() if name_of(thing) == name}
            if len(found) > 1:
                raise ValueError(f"Several of the classes or functions passed are named {name}.")
            if not found:
                raise _not_passed(name)
            return found.pop()
        if name.startswith(STOCK):
            kind = _imported(name)
            if isinstance(kind, type) and path_of(kind).startswith(STOCK):
                return kind
        raise _never_held(name)

    def offered_code(self) -> list[Any]:
        """The classes and functions within what the user passed."""
        return [thing for thing in self.offered() if isinstance(thing, (type, *FUNCTIONS))]

    def offered(self) -> Iterator[Any]:
        """What the user passed, with the objects, classes and functions within it."""
        pending, seen = self.passed[::-1], set()
        while pending:
            thing = pending.pop()
            if id(thing) in seen:
                continue
            seen.add(id(thing))
            yield thing
            if isinstance(thing, (type, *FUNCTIONS)):
                continue
            if isinstance(thing, dict | list | tuple):
                pending += thing.values() if isinstance(thing, dict) else thing
            elif hasattr(thing, "__dict__") and not isinstance(thing, ModuleType):
                pending += [type(thing), *vars(thing).values()]

    def same_specification(self, name: str, saved: dict[str, np.ndarray]) -> Any:
        found = next((thing for thing in self.offered() if type(thing).__name__ == name), None)
        if found is None:
            raise _not_passed(name)
        current = dict(numbers_of(found))
        for path in sorted(saved.keys() & current.keys()):
            old, new = saved[path], current[path]
            noise = 1e-12 * np.abs(old[np.isfinite(old)]).max(initial=0.0)
            if old.shape != new.shape or not np.allclose(old, new, 1e-9, noise, equal_nan=True):
                raise ValueError(f"The model was trained with another value of {name}{path}.")
        return found

    def foreign(self, content: bytes) -> Any:
        import skops.io

        offered = {f"{getattr(x, '__module__', '')}.{x.__name__}" for x in self.offered_code()}
        needed = skops.io.get_untrusted_types(data=content)
        for name in needed:
            if not name.startswith(SKLEARN_DATA) and name not in offered:
                raise _not_passed(name)
        return skops.io.loads(content, trusted=needed)


def _part(tag: str) -> Any:
    if tag not in BY_TAG:
        raise _never_held(repr(tag))
    return BY_TAG[tag]


def _imported(path: str) -> Any:
    module, name = path.split(":")
    return getattr(importlib.import_module(module), name)


def _rebuilt_part(tag: str, version: int, fields: dict[str, Any]) -> Any:
    part: Part | Retired = _part(tag)
    if isinstance(part, Retired):
        return part.convert(fields)
    fields = part.upgraded(fields, version)
    part.check(fields.keys() - {"training"})
    kind = _imported(part.path)
    return kind(**fields) if part.built else _instance(kind, fields)


def _instance(kind: Any, fields: dict[str, Any]) -> Any:
    instance = object.__new__(kind)
    if isinstance(instance, nn.Module):
        nn.Module.__init__(instance)
        # Assignment files parameters, buffers and submodules in torch's tables.
        for name, value in fields.items():
            setattr(instance, name, value)
    else:
        getattr(instance, "__setstate__", vars(instance).update)(fields)
    return instance


def _never_held(name: str) -> ValueError:
    return ValueError(
        f"The file asks for {name}, which a model saved by this release never holds. If a later "
        "release saved it, upgrade ltof-gym."
    )


def _not_passed(name: str) -> ValueError:
    return ValueError(
        f"This model uses {name}, whose code is not in the file. Pass the object that you gave "
        "the estimator: load(path, your_object)."
    )
