"""What every estimator of decisions shares: decisions, their statuses and the score."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from estimators.decisions.results import STATUS_NAMES, Decisions, failure, only
from estimators.decisions.tables.encoder import EncodedStep
from estimators.decisions.tabular import TabularEstimator
from estimators.feasibility.base import Outcome
from ltof_gym._core.arrays import as_row, as_weights
from ltof_gym.metrics import relative_regret

#: The values that a chunk's widest array may hold.
CHUNK_VALUES = 2**18


class DecisionEstimator(TabularEstimator, ABC):
    """The base of estimators whose `y` holds parameters and whose `predict` returns decisions."""

    @abstractmethod
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from features `X` and true parameters `y`."""

    @abstractmethod
    def _decide(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | Outcome]:
        """The decisions for encoded rows, and their outcomes."""

    @abstractmethod
    def _estimate(self, rows: np.ndarray) -> np.ndarray:
        """Whole rows of parameters, estimated and then known, for encoded rows."""

    def predict(self, X: Any) -> Any:
        """The decision for each row of `X`.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)

        Returns
        -------
        ndarray of shape (rows, n_variables)
            A DataFrame after ``set_output(transform="pandas")``.

        Raises
        ------
        ValueError
            If a row has no feasible decision. `decide` returns the other rows' answers.
        """
        x, outcomes = self._decide_all(table := self._table(X))
        if outcomes.max() == Outcome.FAILED:
            failed = np.flatnonzero(outcomes == Outcome.FAILED)
            raise failure(failed, *self._causes(table[failed[:1]]))
        return self._as_output(x, X, self.decision_names_)

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Any:
        """`fit`, then `predict`. With this, a Pipeline's `set_output` reaches the estimator."""
        return self.fit(X, y, **options).predict(X)

    def decide(self, X: Any) -> Decisions:
        """Like `predict`, with a status for each row, and NaN for a row that failed.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)

        Returns
        -------
        Decisions
        """
        x, outcomes = self._decide_all(table := self._table(X))
        causes = np.full(len(x), "", object)
        if len(failed := np.flatnonzero(outcomes == Outcome.FAILED)):
            causes[failed] = self._causes(table[failed])
        return Decisions(x, STATUS_NAMES[outcomes], causes)

    def predict_parameters(self, X: Any) -> Any:
        """An estimate of `y` for each row of `X`.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)

        Returns
        -------
        ndarray of shape (rows, n_unknown)
        """
        rows = self._rows(X)
        params = rows.copy() if self.known_ else self._estimate(rows)[:, : self.problem_.n_unknown]
        return self._as_output(params, X, self.parameter_names_)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative relative regret of ``predict(X)`` under the true parameters `y`.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)
        y : array-like of shape (rows, n_unknown), optional
            Left out only if `fit` had none. A row with a missing value does not count.
        sample_weight : array-like of shape (rows,), optional

        Returns
        -------
        float
            At most 0, which is optimal.
        """
        params = self._true_parameters(X, y)
        weights, kept = as_weights(sample_weight, len(params)), ~np.isnan(params).any(1)
        if not kept.any():
            raise ValueError("y contains NaN in every row.")
        x = np.asarray(self.predict(X))
        return -relative_regret(self.problem_, x[kept], params[kept], weights[kept])

    def compile(self) -> Callable[[Any], np.ndarray]:
        """A thread-safe function that decides one row, and keeps to this fit.

        Returns
        -------
        callable
            From one 1-D row of `X` to one 1-D decision, equal to `predict`. A Series or a
            mapping is matched by name.
        """
        check_is_fitted(self)
        return EncodedStep(self.encoder_, copy.copy(self)._step()).decide

    def _step(self) -> Callable[[np.ndarray], np.ndarray]:
        """The function that decides one encoded row. It refuses any other with a `ValueError`."""
        return lambda row: only(*self._decide(as_row(row, self._width, None)[None]))

    def _decide_all(self, table: Any) -> tuple[np.ndarray, np.ndarray]:
        problem, count = self.problem_, table.shape[0]
        x, outcomes = np.empty((count, problem.n_variables)), np.empty(count, np.int8)
        size = max(64, CHUNK_VALUES // max(problem.n_variables, problem.n_parameters, 64))
        for start in range(0, count, size):
            chunk = slice(start, start + size)
            x[chunk], outcomes[chunk] = self._decide(self.encoder_.encode(table[chunk], start))
        return x, outcomes

    def _causes(self, table: Any) -> list[str]:
        """Why rows failed, where they hold every parameter and the problem can tell."""
        rows = self.encoder_.encode(table) if self.known_ else None
        return [""] * table.shape[0] if rows is None else self.problem_.diagnose(rows)
