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
                hint = " If it is real, declare it PSD=True." * (attribute == "hermitian")
                raise ValueError(f"{leaf.name()} is {attribute}, which is not supported.{hint}")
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
    free = np.eye(shape[-1], dtype=bool) if attributes["diag"] else np.ones(shape, bool)
    if leaf.sparse_idx is not None:
        free[...] = False
        free[tuple(leaf.sparse_idx)] = True
    lower, upper = np.where(free, lower, 0.0), np.where(free, upper, 0.0)
    return np.stack([lower, upper, boolean | integer]).reshape(3, -1)


def _marked(shape: tuple[int, ...], entries: Any) -> np.ndarray:
    """The entries that the argument ``integer=`` or ``boolean=`` marks, as cvxpy reads it."""
    if isinstance(entries, bool | np.bool_):
        return np.full(shape, entries)
    return cp.Variable(shape, integer=entries).project(np.full(shape, 0.25)) == 0


def implied_constraints(variable: Any) -> list[Any]:
    """The attributes of a variable that are not numeric bounds, as constraints."""
    lower, upper = variable.bounds or (None, None)
    constraints = []
    if isinstance(lower, cp.Expression):
        constraints.append(variable >= lower)
    if isinstance(upper, cp.Expression):
        constraints.append(variable <= upper)
    if variable.attributes["symmetric"] and variable.shape[-1] > 1:
        places = np.arange(variable.size).reshape(variable.shape)
        rows, columns = np.triu_indices(variable.shape[-1], 1)
        above, below = places[..., rows, columns].ravel(), places[..., columns, rows].ravel()
        entries = variable.flatten(order="C")
        constraints.append(entries[above] == entries[below])
    return constraints
