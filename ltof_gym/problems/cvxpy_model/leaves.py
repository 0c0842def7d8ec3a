"""The names and attributes of cvxpy's variables and parameters."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ltof_gym.problems.cvxpy_model.layout import Layout


def listed(leaves: Any, kind: Any, argument: str, present: Sequence[Any]) -> list[Any]:
    """The user's `leaves` as a list, once each is known to be a distinct part of the model."""
    leaves = [leaves] if isinstance(leaves, cp.Expression | str) else list(leaves)
    known, seen = {id(leaf) for leaf in present}, set()
    for leaf in leaves:
        if not isinstance(leaf, kind):
            raise ValueError(f"{argument} must list cvxpy {kind.__name__}s, but holds {leaf!r}.")
        if id(leaf) not in known:
            raise ValueError(f"{argument} lists {leaf.name()}, which is not in the model.")
        if id(leaf) in seen:
            raise ValueError(f"{argument} lists {leaf.name()} twice.")
        seen.add(id(leaf))
        refused = ["complex", "imag", "hermitian"] + ["PSD", "NSD"] * (kind is cp.Variable)
        for attribute in refused:
            if leaf.attributes[attribute]:
                raise ValueError(f"{leaf.name()} is {attribute}, which is not supported.")
    return leaves


def layout(leaves: Sequence[Any]) -> Layout:
    """The names and shapes of `leaves`. A name that comes again gets a number."""
    shapes: dict[str, tuple[int, ...]] = {}
    for position, leaf in enumerate(leaves):
        name = leaf.name()
        while name in shapes:
            name = f"{name}_{position}"
        shapes[name] = tuple(map(int, leaf.shape))
    return Layout(shapes)


def domain(leaves: Sequence[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lower and upper bounds and the integrality that the attributes give each entry."""
    lower, upper, integer = np.hstack([np.empty((3, 0)), *map(_domain, leaves)])
    return lower, upper, integer.astype(bool)


def _domain(leaf: Any) -> np.ndarray:
    attributes, shape = leaf.attributes, leaf.shape or (1,)
    boolean, integer = (_marked(shape, attributes[name]) for name in ("boolean", "integer"))
    lower = np.where(boolean | attributes["nonneg"] | attributes["pos"], 0.0, -np.inf)
    upper = np.where(boolean, 1.0, np.inf)
    if attributes["nonpos"] or attributes["neg"]:
        upper[...] = 0.0
    sides = zip((lower, upper), (np.fmax, np.fmin), leaf.bounds or (None, None), strict=True)
    for side, tighter, bound in sides:
        if bound is not None and not isinstance(bound, cp.Expression):
            tighter(side, bound.toarray() if sparse.issparse(bound) else bound, out=side)
    if attributes["diag"] or attributes["sparsity"]:
        free = (
            np.eye(shape[0], dtype=bool) if attributes["diag"] else _marked(shape, leaf.sparse_idx)
        )
        lower[~free] = upper[~free] = 0.0
    return np.stack([lower, upper, boolean | integer]).reshape(3, -1)


def _marked(shape: tuple[int, ...], entries: Any) -> np.ndarray:
    """A mask from a flag for all entries, or from one list of indices for each axis."""
    mask = np.full(shape, entries is True)
    if not isinstance(entries, bool):
        mask[tuple(entries)] = True
    return mask


def implied_constraints(variable: Any) -> list[Any]:
    """The attributes of a variable that are not numeric bounds, as constraints."""
    lower, upper = variable.bounds or (None, None)
    constraints = []
    if isinstance(lower, cp.Expression):
        constraints.append(variable >= lower)
    if isinstance(upper, cp.Expression):
        constraints.append(variable <= upper)
    if variable.attributes["symmetric"] and variable.size > 1:
        constraints.append(cp.upper_tri(variable - variable.T) == 0)
    return constraints
