"""Scoring decisions by their regret."""

from dataclasses import dataclass
from typing import Any

from ltof_gym._core.arrays import in_column_order
from ltof_gym.metrics import assess
from ltof_gym.problems.base import Problem
from ltof_gym.scorers._routing import WeightedScorer


@dataclass(eq=False)
class RegretScorer(WeightedScorer):
    """Negative relative regret. Unlike ``make_scorer``'s result, it also works without `y`."""

    problem: Problem
    n_jobs: int | None = None

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        # A search or a Pipeline holds the model that knows what it was fitted on.
        model = getattr(estimator, "best_estimator_", estimator)
        model = model.steps[-1][1] if hasattr(model, "steps") else model
        if y is None and not getattr(model, "known_", True):
            raise ValueError("Scoring needs the true parameters y, because fit was given them.")
        params = in_column_order(X if y is None else y, getattr(model, "parameter_names_", None))
        assessment = assess(self.problem, estimator.predict(X), params, n_jobs=self.n_jobs)
        return -assessment.relative_regret(sample_weight)


def make_regret_scorer(problem: Problem, *, n_jobs: int | None = None) -> RegretScorer:
    """A scorer of negative relative regret, for ``cross_val_score`` and ``GridSearchCV``.

    Parameters
    ----------
    problem : Problem
    n_jobs : int, optional
        The joblib workers for the reference solves.

    Returns
    -------
    scorer : callable
        ``scorer(estimator, X, y)``. Without `y`, `X` holds the parameters.
    """
    return RegretScorer(problem, n_jobs)
