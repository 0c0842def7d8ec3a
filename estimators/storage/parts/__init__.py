"""Every saveable class, by its tag and by its path."""

import importlib
import pkgutil

from estimators.storage.schema import Part

ALL = [
    part
    for area in pkgutil.iter_modules(__path__, f"{__name__}.")
    for part in importlib.import_module(area.name).PARTS
]
BY_TAG = {part.tag: part for part in ALL}
BY_PATH = {part.path: part for part in ALL if isinstance(part, Part)}


def path_of(kind: type) -> str:
    """A class as ``module:name``."""
    return f"{kind.__module__}:{kind.__qualname__}"


def nearest_part(kind: type) -> Part | None:
    """The part of `kind` or of its closest base, whose upgrades a user's subclass needs too."""
    return next((BY_PATH[path] for path in map(path_of, kind.__mro__) if path in BY_PATH), None)
