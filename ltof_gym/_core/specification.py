"""The base of problems and plants: values that estimators share, hash and save."""

from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np


class Specification:
    """An object that does not change once built.

    Keep anything derived or unpicklable, such as a solver or a factorization, in a
    ``functools.cached_property``: those are left out of pickles, hashes and saved files.
    """

    #: Attributes from which others are derived, so that changing one would change only a part.
    _fixed: ClassVar[tuple[str, ...]] = ()

    #: An attribute that the constructor sets after those.
    _last: ClassVar[str] = ""

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._fixed or self._last not in vars(self):
            super().__setattr__(name, value)
            if name == self._last:
                self._lock()
        elif not is_same(value, vars(self).get(name)):
            raise AttributeError(
                f"{name} of a {type(self).__name__} can't be changed once it is built. Build "
                "a new one, or, if this is an attribute of your own, give it another name."
            )

    def _lock(self) -> None:
        for name in self._fixed:
            if isinstance(array := vars(self).get(name), np.ndarray):
                vars(self)[name] = view = array.view()
                view.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._lock()

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def __sklearn_clone__(self) -> Self:
        return self


def is_same(first: Any, second: Any) -> bool:
    """Whether two numbers, names or arrays are equal, whatever holds them."""
    return first is second or np.array_equal(first, second)
