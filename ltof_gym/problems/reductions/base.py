"""The shape that every transformation of a problem has."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from ltof_gym import ops


@dataclass(frozen=True)
class Reduced[Subject]:
    """A transformed problem, and the map from its ``(x, params)`` to the original's decisions."""

    problem: Subject
    invert: Callable[[ops.Array, ops.Array], ops.Array]


class Reduction[Subject](ABC):
    """A recipe that turns a problem into another, and leaves the first as it is.

    Its subject is a `Problem`, or the `Model` behind a translated one.
    """

    @abstractmethod
    def accepts(self, problem: Subject) -> bool:
        """Whether the transformation is possible, and would change `problem`."""

    @abstractmethod
    def apply(self, problem: Subject) -> Reduced[Subject]:
        """Transform a problem that is accepted."""

    def reduce(self, problem: Subject) -> Subject:
        """The transformed problem, or `problem` itself if it is not accepted."""
        return self.apply(problem).problem if self.accepts(problem) else problem


def leading(count: int) -> Callable[[ops.Array, ops.Array], ops.Array]:
    """The inverse of a reduction that only adds variables behind the first `count`."""
    return lambda x, params: x[:, :count]
