"""Keeping decisions off a bound where the cost is not finite, as a logarithm is at zero."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ltof_gym.problems.base import Problem
from ltof_gym.problems.reductions.base import Reduced, Reduction, leading

CHUNK_ROWS = 256


@dataclass(frozen=True)
class Narrowing(Reduction[Problem]):
    """Move each bound at which the cost is not finite inwards.

    Parameters
    ----------
    params : ndarray of shape (n_parameters,)
        A typical row.
    optima : callable
        Returns some optimal decisions. It is called only if the problem is accepted.
    share : float
        How far a bound moves, as a share of its distance to the nearest of them.
    """

    params: np.ndarray
    optima: Callable[[], np.ndarray]
    share: float

    def accepts(self, problem: Problem) -> bool:
        if problem.quadratic_cost is not None:
            return False
        inside = np.clip(0.5, problem.lower, problem.upper)
        corners = [np.where(np.isfinite(b), b, inside) for b in (problem.lower, problem.upper)]
        return not self._is_finite(problem, np.array(corners)).all()

    def apply(self, problem: Problem) -> Reduced[Problem]:
        optima, lower, upper = self.optima(), problem.lower.copy(), problem.upper.copy()
        for bound, nearest in ((lower, optima.min(0)), (upper, optima.max(0))):
            bounded = np.flatnonzero(np.isfinite(bound) & ~problem.integrality)
            for start in range(0, len(bounded), CHUNK_ROWS):
                columns = bounded[start : start + CHUNK_ROWS]
                points = np.tile(optima[0], (len(columns), 1))
                points[np.arange(len(columns)), columns] = bound[columns]
                moving = columns[~self._is_finite(problem, points)]
                bound[moving] += self.share * (nearest - bound)[moving]
        return Reduced(problem.with_bounds(lower, upper), leading(problem.n_variables))

    def _is_finite(self, problem: Problem, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.isfinite(problem.cost(x, np.tile(self.params, (len(x), 1))))
