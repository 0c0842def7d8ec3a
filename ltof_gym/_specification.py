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

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._fixed:
            if name in vars(self):
                raise AttributeError(
                    f"{name} of a {type(self).__name__} can't be changed once it is built. Build "
                    "a new one, or, if this is an attribute of your own, give it another name."
                )
            if isinstance(value, np.ndarray):
                value = value.view()
                value.flags.writeable = False
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def __sklearn_clone__(self) -> Self:
        return self
