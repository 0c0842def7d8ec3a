"""Every saveable class, by its tag and by its path."""

from estimators.storage.parts import (
    decisions,
    grids,
    layers,
    plants,
    policies,
    problems,
    shared,
    solvers,
)
from estimators.storage.schema import Part

_ALL = [
    part
    for area in (decisions, grids, layers, plants, policies, problems, shared, solvers)
    for part in area.PARTS
]
BY_TAG = {part.tag: part for part in _ALL}
BY_PATH = {part.path: part for part in _ALL if isinstance(part, Part)}


def path_of(kind: type) -> str:
    """A class as ``module:name``."""
    return f"{kind.__module__}:{kind.__qualname__}"


def nearest_part(kind: type) -> Part | None:
    """The part of `kind` or of its closest base, whose upgrades a user's subclass needs too."""
    return next((BY_PATH[path] for path in map(path_of, kind.__mro__) if path in BY_PATH), None)
