"""What every estimator of decisions shares: input checks, statuses, tables and the score."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from estimators._validation import (
    all_or_nothing,
    column_names,
    fitting_rows,
    input_names,
    prediction_rows,
    refuse_standardized,
)
from estimators.feasibility.base import Outcome
from estimators.task.task import Task
from estimators.training.loop import seeded
from ltof_gym._core.arrays import as_row, as_rows, as_weights, in_column_order
from ltof_gym._core.glitches import without_glitches
from ltof_gym._core.settings import require_positive
from ltof_gym.metrics import relative_regret
from ltof_gym.problems import Problem

#: The values that a chunk's widest array may hold.
CHUNK_VALUES = 2**18
#: The estimators' arguments, and the fields of `Task` that take them.
SETTINGS = {field.name.removesuffix("_recipe"): field.name for field in fields(Task)[1:]}
STATUS_NAMES = np.array([outcome.name.lower() for outcome in Outcome], dtype=object)


@dataclass(eq=False)
class Decisions:
    """Decisions, and how each came about.

    Attributes
    ----------
    x : ndarray of shape (rows, n_variables)
        NaN in a row that failed.
    status : ndarray of str, of shape (rows,)
        "network" (the network and its tensor layer were enough), "restored" (projected or
        repaired after it), "solver", "fallback" (solved for more typical parameters than the
        predicted ones), "unchecked" (feasibility is off) or "failed".
    """

    x: np.ndarray
    status: np.ndarray


class DecisionEstimator(RegressorMixin, BaseEstimator, ABC):
    """The base of estimators whose `y` holds parameters and whose `predict` returns decisions."""

    problem: Problem
    problem_: Problem
    known_: bool
    random_state: Any

    @abstractmethod
    def _decide(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | Outcome]:
        """The decisions for checked rows, and their outcomes."""

    @abstractmethod
    def _estimate(self, rows: np.ndarray) -> np.ndarray:
        """The estimated parameters for checked rows."""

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
        x, outcomes = self._decide_all(prediction_rows(self, X, chunked=True))
        if outcomes.max() == Outcome.FAILED:
            raise failure(np.flatnonzero(outcomes == Outcome.FAILED))
        return self._as_output(x, X, self.problem_.variable_names)

    def decide(self, X: Any) -> Decisions:
        """Like `predict`, with a status for each row, and NaN for a row that failed.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)

        Returns
        -------
        Decisions
        """
        x, outcomes = self._decide_all(prediction_rows(self, X, chunked=True))
        return Decisions(x, STATUS_NAMES[outcomes])

    def predict_parameters(self, X: Any) -> Any:
        """An estimate of `y` for each row of `X`.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)

        Returns
        -------
        ndarray of shape (rows, n_parameters)
        """
        rows = prediction_rows(self, X)
        params = rows.copy() if self.known_ else self._estimate(rows)
        return self._as_output(params, X, self.parameter_names_)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative relative regret of ``predict(X)`` under the true parameters `y`.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)
        y : array-like of shape (rows, n_parameters), optional
            Left out only if `fit` had none.
        sample_weight : array-like of shape (rows,), optional

        Returns
        -------
        float
            At most 0, which is optimal.
        """
        x = self.predict(X)
        if y is None and not self.known_:
            raise ValueError("score needs the true parameters y, because fit was given them.")
        params = (
            prediction_rows(self, X)
            if y is None
            else parameter_rows(y, self.problem_, self.parameter_names_)
        )
        check_consistent_length(x, params)
        return -relative_regret(self.problem_, x, params, sample_weight)

    def compile(self) -> Callable[[Any], np.ndarray]:
        """A thread-safe function that decides one row, and keeps to this fit.

        Returns
        -------
        callable
            From one 1-D row of `X` to one 1-D decision, equal to `predict`. A Series is matched
            by name.
        """
        check_is_fitted(self)
        return copy.copy(self)._step(input_names(self))

    def _step(self, names: Sequence[str] | None) -> Callable[[Any], np.ndarray]:
        return lambda row: only(*self._decide(as_row(row, self.n_features_in_, names)[None]))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of a decision's entries."""
        check_is_fitted(self)
        return np.array(self.problem_.variable_names, dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """With ``transform="pandas"``, predictions are DataFrames; ``"default"`` gives arrays."""
        if transform not in (None, "default", "pandas"):
            raise ValueError(f"transform must be 'default' or 'pandas', not {transform!r}.")
        if transform is not None:
            # scikit-learn's clone carries this attribute over.
            self._sklearn_output_config = {"transform": transform}
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "problem_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        tags.target_tags.multi_output = True
        return tags

    @contextmanager
    def _fitting(self) -> Iterator[np.random.Generator]:
        """Seed and time a fit. One that fails leaves the estimator as it was."""
        with all_or_nothing(self), seeded(self.random_state) as rng:
            yield rng
        self.problem_ = self.problem

    @property
    def _width(self) -> int:
        """How many columns the rows have that `_decide`, `_estimate` and `_step` read."""
        return self.n_features_in_

    def _own_input_names(self) -> list[str] | None:
        return self.parameter_names_ if self.known_ else None

    def _new_task(
        self, X: Any, y: Any, rng: np.random.Generator, sample_weight: Any = None
    ) -> Task:
        """The checked data, with each of the estimator's arguments that a `Task` has."""
        rows, params = self._fitting_data(X, y)
        arguments = self.get_params(deep=False)
        settings = {key: arguments[name] for name, key in SETTINGS.items() if name in arguments}
        if (seconds := arguments.get("max_seconds")) is not None:
            require_positive(max_seconds=seconds)
            settings["deadline"] = time.perf_counter() + seconds
        if sample_weight is not None:
            settings["sample_weight"] = as_weights(sample_weight, len(rows))
        return Task(self.problem, rows, params, self.known_, rng, **settings)

    def _fitting_data(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Checked features and parameters."""
        problem = self.problem
        if not isinstance(problem, Problem):
            raise ValueError(
                f"problem must be a Problem, not a {type(problem).__name__}. "
                "ltof_gym.problems.from_cvxpy converts a cvxpy problem."
            )
        self.known_ = y is None
        rows = fitting_rows(self, in_column_order(X, problem.parameter_names) if y is None else X)
        if y is None and rows.shape[1] != problem.n_parameters:
            raise ValueError(
                f"Without y, X must hold the problem's {problem.n_parameters} parameters, but it "
                f"has {rows.shape[1]} columns. To learn from features, call fit(X, y)."
            )
        names, given = problem.parameter_names, column_names(X if y is None else y)
        _require_whole_match(given, names)
        self.parameter_names_ = given if given and set(given) != set(names) else list(names)
        if y is not None and problem.n_known:
            y = np.column_stack([y, rows[:, -problem.n_known :]])
        params = parameter_rows(X if y is None else y, problem, self.parameter_names_)
        check_consistent_length(rows, params)
        if y is None:
            refuse_standardized(rows, "the problem's parameters")
        params = without_glitches(params, "X" if y is None else "y", self.parameter_names_)
        return params if y is None else rows, params

    def _decide_all(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        problem = self.problem_
        x, outcomes = np.empty((len(rows), problem.n_variables)), np.empty(len(rows), np.int8)
        size = max(64, CHUNK_VALUES // max(problem.n_variables, problem.n_parameters, 64))
        for start in range(0, len(rows), size):
            chunk = slice(start, start + size)
            x[chunk], outcomes[chunk] = self._decide(np.ascontiguousarray(rows[chunk], float))
        return x, outcomes

    def _named(self, rows: np.ndarray) -> Any:
        """The rows with their column names, which an inner regressor may select by."""
        if not hasattr(self, "feature_names_in_"):
            return rows
        return pd.DataFrame(rows, columns=self.feature_names_in_)

    def _as_output(self, values: np.ndarray, X: Any, names: list[str]) -> Any:
        if vars(self).get("_sklearn_output_config", {}).get("transform") != "pandas":
            return values
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(values, index, names, copy=False)


def failure(rows: np.ndarray) -> ValueError:
    """The error for rows that have no feasible decision."""
    return ValueError(
        f"No feasible decision was found for {len(rows)} row(s), first for row {rows[0]}: the "
        "constraints probably admit none there. decide(X) returns the other rows, with a status."
    )


def only(x: np.ndarray, outcome: np.ndarray | Outcome) -> np.ndarray:
    """The decision in a batch of one row, or the error if it has none."""
    if np.ravel(outcome)[0] == Outcome.FAILED:
        raise failure(np.zeros(1, int))
    return x[0]


def parameter_rows(y: Any, problem: Problem, names: list[str]) -> np.ndarray:
    """`y` as checked rows. A table's columns are put in the order of `names`."""
    _require_whole_match(column_names(y), names)
    return as_rows(np.asanyarray(in_column_order(y, names)), "y", problem.n_parameters)


def _require_whole_match(given: list[str], names: list[str]) -> None:
    """Columns go by name or by position; a mix, as after a typing error, could be either."""
    missing, unknown = set(names) - set(given), set(given) - set(names)
    unnamed = names == [f"p{index}" for index in range(len(names))]
    if set(given) & set(names) and (missing or unknown) and not unnamed:
        raise ValueError(
            "The parameters' columns match their names only in part. "
            f"Missing: {sorted(missing)}. Unknown: {sorted(unknown)}."
        )
