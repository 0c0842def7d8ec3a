"""Scoring decisions by their regret."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ltof_gym._core.arrays import as_weights
from ltof_gym.metrics import assess
from ltof_gym.problems.base import Problem
from ltof_gym.scorers._routing import WeightedScorer


@dataclass(eq=False)
class RegretScorer(WeightedScorer):
    """Negative regret. Unlike ``make_scorer``'s result, it also works without `y`."""

    problem: Problem
    n_jobs: int | None = None
    relative: bool = True

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        x, params = np.asarray(estimator.predict(X)), self._parameters(estimator, X, y)
        kept = ~np.isnan(params).any(1)
        weights = as_weights(sample_weight, len(params))[kept]
        result = assess(self.problem, x[kept], params[kept], n_jobs=self.n_jobs)
        return -(result.relative_regret if self.relative else result.mean_regret)(weights)

    def _parameters(self, estimator: Any, X: Any, y: Any) -> np.ndarray:
        """Whole rows of true parameters, with NaN where `y` is missing."""
        if y is not None:
            self.problem.require_clear_stages()
        # A search or a Pipeline holds the model that knows what it was fitted on.
        model = getattr(estimator, "best_estimator_", estimator)
        steps = getattr(model, "steps", [("", model)])
        if not hasattr(steps[-1][1], "_true_parameters"):
            return self.problem.whole_parameters(X, y)
        return steps[-1][1]._true_parameters(model[:-1].transform(X) if steps[1:] else X, y)


def make_regret_scorer(
    problem: Problem, *, relative: bool = True, n_jobs: int | None = None
) -> RegretScorer:
    """A scorer of negative regret, for ``cross_val_score`` and ``GridSearchCV``.

    Parameters
    ----------
    problem : Problem
    relative : bool, default=True
        Divide total regret by the total absolute optimum. Otherwise take its mean, in the
        objective's units.
    n_jobs : int, optional
        The joblib workers for the reference solves.

    Returns
    -------
    scorer : callable
        ``scorer(estimator, X, y)``. `y` holds the unknown parameters; without it, `X` holds all.
    """
    return RegretScorer(problem, n_jobs, relative)
