"""How estimators of decisions read their tables, and label what they return."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, metadata_routing
from sklearn.utils.validation import check_is_fitted

from estimators._validation import all_or_nothing
from estimators.decisions.tables.encoder import TableEncoder
from estimators.decisions.tables.labels import decision_names
from estimators.decisions.tables.targets import require_same_order
from estimators.decisions.tables.training_set import read_training_set, whole_parameters
from estimators.task.task import Task
from estimators.training.loop import seeded
from ltof_gym._core.settings import require_positive
from ltof_gym.problems import Problem

#: The estimators' arguments, and the fields of `Task` that take them.
SETTINGS = {field.name.removesuffix("_recipe"): field.name for field in fields(Task)}


class TabularEstimator(RegressorMixin, BaseEstimator):
    """Turns the arguments of `fit` into a `Task`, and later tables into encoded rows."""

    problem: Problem
    problem_: Problem
    known_: bool
    encoder_: TableEncoder
    random_state: Any
    # Weights that are routed to a scorer reach `fit` only on request.
    __metadata_request__fit: ClassVar = {"sample_weight": metadata_routing.WARN}

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of a decision's entries."""
        check_is_fitted(self)
        return np.array(self.decision_names_, dtype=object)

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
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @contextmanager
    def _fitting(self) -> Iterator[np.random.Generator]:
        """Seed and time a fit. One that fails leaves the estimator as it was."""
        with all_or_nothing(self), seeded(self.random_state) as rng:
            yield rng
        self.problem_ = self.problem

    def _new_task(
        self, X: Any, y: Any, rng: np.random.Generator, sample_weight: Any = None
    ) -> Task:
        """The checked data, with each of the estimator's arguments that a `Task` has."""
        problem, arguments = self.problem, self.get_params(deep=False)
        if not isinstance(problem, Problem):
            raise ValueError(
                f"problem must be a Problem, not a {type(problem).__name__}. "
                "ltof_gym.problems.from_cvxpy converts a cvxpy problem."
            )
        if y is not None:
            problem.require_clear_stages()
        settings = {key: arguments[name] for name, key in SETTINGS.items() if name in arguments}
        if (seconds := arguments.get("max_seconds")) is not None:
            require_positive(max_seconds=seconds)
            settings["deadline"] = time.perf_counter() + seconds
        options = arguments.get("cv"), arguments.get("real_values", ()), self._encoder_to_keep()
        data = read_training_set(problem, X, y, sample_weight, *options)
        self.known_, self.encoder_ = y is None, data.encoder
        self.n_features_in_, self.parameter_names_ = data.encoder.n_columns, data.target_names
        self.decision_names_ = decision_names(problem, data.target_names, data.y)
        self.__dict__.pop("feature_names_in_", None)
        if data.encoder.names:
            self.feature_names_in_ = np.array(data.encoder.names, object)
        settings |= {
            "cv": data.cv,
            "sample_weight": data.sample_weight,
            "feature_names": data.encoder.output_names,
            "n_item_features": data.encoder.n_item_features,
            "findings": {"rows_without_target": data.n_incomplete} if data.n_incomplete else {},
        }
        return Task(X=data.X, y=data.y, known=self.known_, rng=rng, **settings)

    def _own_input_names(self) -> list[str] | None:
        return self.parameter_names_ if self.known_ else None

    def _encoder_to_keep(self) -> TableEncoder | None:
        """The last fit's encoder, where this fit continues from it."""
        return None

    @property
    def _width(self) -> int:
        """How many columns the rows have that `_decide`, `_estimate` and `_step` read."""
        return self.encoder_.n_outputs

    def _table(self, X: Any) -> Any:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.encoder_.table(X, type(self).__name__)

    def _rows(self, X: Any) -> np.ndarray:
        """`X` encoded."""
        table = self._table(X)  # An unfitted estimator has no encoder yet.
        return self.encoder_.encode(table)

    def _true_parameters(self, X: Any, y: Any) -> np.ndarray:
        """Whole rows of parameters: `y`, with NaN where it is missing, then the known ones."""
        rows = self._rows(X)
        if y is None and not self.known_:
            raise ValueError("Scoring needs the true parameters y, because fit was given them.")
        require_same_order(X, y, "y")
        n_known = 0 if self.known_ else self.problem_.n_known
        return whole_parameters(rows, y, self.parameter_names_, n_known)

    def _named(self, rows: np.ndarray) -> Any:
        """Encoded rows with their column names, which an inner regressor may select by."""
        names = self.encoder_.output_names
        return rows if names is None else pd.DataFrame(rows, columns=names)

    def _as_output(self, values: np.ndarray, X: Any, names: list[str]) -> Any:
        if vars(self).get("_sklearn_output_config", {}).get("transform") != "pandas":
            return values
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(values, index, names, copy=False)
