"""The base of problems and plants: values that estimators share, hash and save."""

import inspect
from abc import ABCMeta
from functools import cached_property
from types import MethodType
from typing import Any, Self

import numpy as np

_BUILDING = "_is_being_built"


class Specification:
    """An object that estimators share rather than copy.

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


def is_same(first: Any, second: Any) -> bool:
    """Whether two numbers, names or arrays are equal, whatever holds them."""
    return first is second or np.array_equal(first, second)


class _FreezesWhenBuilt(ABCMeta):
    """Lets every constructor in a chain of subclasses finish before the object is frozen."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        built: Any = object.__new__(cls)  # type: ignore[arg-type]
        vars(built)[_BUILDING] = True
        built.__init__(*args, **kwargs)
        built._finish()
        del vars(built)[_BUILDING]
        built.__setstate__(vars(built))
        return built

    @property
    def __signature__(cls) -> inspect.Signature:
        return inspect.signature(MethodType(cls.__init__, cls))  # type: ignore[misc]


class Frozen(Specification, metaclass=_FreezesWhenBuilt):
    """A specification that refuses new values once built, and whose arrays are read-only.

    What is derived from it is cached, so a change would take effect only in part.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        if _BUILDING not in vars(self):
            raise AttributeError(
                f"{name} of a {type(self).__name__} can't be set once it is built. Build a new "
                "one, and set attributes of your own in its constructor."
            )
        object.__setattr__(self, name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: _read_only(value) for name, value in state.items()})

    def _finish(self) -> None:
        """Called after the last constructor, while attributes can still be set."""

    def _with(self, **attributes: Any) -> Self:
        """A copy with other values of these attributes, and nothing cached."""
        other = object.__new__(type(self))
        other.__setstate__(self.__getstate__() | attributes)
        return other


def _read_only(value: Any) -> Any:
    """An array, or a list of them, that its first owner can't change either."""
    if type(value) is list and value and all(type(entry) is np.ndarray for entry in value):
        return list(map(_read_only, value))
    if type(value) is np.ndarray and value.flags.writeable:
        value = value.copy("K")
        value.flags.writeable = False
    return value
