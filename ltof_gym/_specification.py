"""The base of problems and plants: values that estimators share, hash and save."""

from functools import cached_property
from typing import Any, Self


class Specification:
    """An object that does not change once built.

    Keep anything derived or unpicklable, such as a solver or a factorization, in a
    ``functools.cached_property``: those are left out of pickles, hashes and saved files.
    """

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def __sklearn_clone__(self) -> Self:
        return self
