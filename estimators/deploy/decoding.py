"""Rebuilding an estimator from what `encoding` wrote, without running code from the file."""

import importlib
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.pipeline import Pipeline
from torch import nn

from estimators.deploy.encoding import FUNCTIONS, TRUSTED_MODULES, is_trusted, name_of, numbers_of

#: Parts of scikit-learn's regressors that hold only data, beyond those that skops trusts itself.
SKLEARN_DATA = (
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
            if "object" in inner:
                return self.rebuild(index, *inner["object"])
            self.shared[index] = self.decode(inner)
            return self.shared[index]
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
            case "named":
                return self.resolve(content)
            case "record":
                return tuple.__new__(self.resolve(content[0]), content[1])
            case "passed":
                return self.same_specification(*content)
            case "skops":
                return self.foreign(self.arrays[content].tobytes())
        return CONTAINERS[tag](content)

    def rebuild(self, index: int, name: str, state: Any) -> Any:
        instance = self.shared[index] = object.__new__(self.resolve(name))
        if isinstance(instance, nn.Module):
            nn.Module.__init__(instance)
        getattr(instance, "__setstate__", vars(instance).update)(self.decode(state))
        return instance

    def resolve(self, name: str) -> Any:
        module, _, inner = name.rpartition(":")
        if not module:
            found = {thing for thing in self.offered() if name_of(thing) == name}
            if len(found) > 1:
                raise ValueError(f"Several of the classes or functions passed are named {name}.")
            if not found:
                raise _not_passed(name)
            return found.pop()
        if module.startswith(TRUSTED_MODULES) or name == name_of(Pipeline):
            kind = getattr(importlib.import_module(module), inner)
            if isinstance(kind, type) and is_trusted(kind):
                return kind
        raise ValueError(f"The file asks for {name}, which a saved model never holds.")

    def offered(self) -> Iterator[Any]:
        """The classes and functions within what the user passed."""
        pending, seen = list(self.passed), set()
        while pending:
            thing = pending.pop()
            if id(thing) in seen:
                continue
            seen.add(id(thing))
            if isinstance(thing, (type, *FUNCTIONS)):
                yield thing
            elif isinstance(thing, dict | list | tuple):
                pending += thing.values() if isinstance(thing, dict) else thing
            elif hasattr(thing, "__dict__") and not isinstance(thing, ModuleType):
                pending += [type(thing), *vars(thing).values()]

    def same_specification(self, name: str, saved: dict[str, np.ndarray]) -> Any:
        found = next((thing for thing in self.passed if type(thing).__name__ == name), None)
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

        offered = {f"{getattr(x, '__module__', '')}.{x.__name__}" for x in self.offered()}
        needed = skops.io.get_untrusted_types(data=content)
        for name in needed:
            if not name.startswith(SKLEARN_DATA) and name not in offered:
                raise _not_passed(name)
        return skops.io.loads(content, trusted=needed)


def _not_passed(name: str) -> ValueError:
    return ValueError(
        f"This model uses {name}, whose code is not in the file. Pass the object that you gave "
        "the estimator: load(path, your_object)."
    )
