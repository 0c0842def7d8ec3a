"""What the learned policies share as estimators."""

import copy
from collections.abc import Callable
from typing import Any

import joblib
import numpy as np
from sklearn.utils.validation import check_is_fitted
from torch import nn

from estimators._validation import input_names, prediction_rows
from estimators.control.base import ControlEstimator
from estimators.control.safety.step import safeguarded
from estimators.runtime.runner import Runner
from ltof_gym._core.arrays import in_column_order
from ltof_gym._core.settings import as_count, require_positive
from ltof_gym.systems.checks import require_formulas

MAX_WIDTH, MAX_BATCH_SIZE = 2_048, 100_000


class LearnedPolicy(ControlEstimator):
    """Predicts, compiles and scores. A subclass trains the network and passes it to `_deploy`."""

    safety: bool
    hidden: Any
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    warm_start: bool

    def predict(self, X: Any) -> np.ndarray:
        """The admissible action ``[u, delta]`` for each observation.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)

        Returns
        -------
        ndarray of shape (rows, n_actions)
        """
        rows = prediction_rows(self, X, chunked=True)
        return self.runner_(rows)

    def compile(self) -> Callable[[np.ndarray], np.ndarray]:
        """A fast, thread-safe function from one 1-D observation to one action, as `predict`."""
        check_is_fitted(self)
        return self.runner_.step(input_names(self))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "runner_")

    def _exact_module(self) -> nn.Module:
        check_is_fitted(self)
        return self.runner_.module

    def _begin_fit(self, X: Any) -> tuple[np.ndarray, nn.ModuleDict | None]:
        """The checked rows, and a copy of the networks to continue from under `warm_start`."""
        require_formulas(self.system, symbols=self.safety)
        self._check_settings()
        parts = None
        if self.warm_start and self.__sklearn_is_fitted__():
            if joblib.hash(self._structure()) != joblib.hash(self.structure_):
                raise ValueError(
                    f"warm_start continues the last fit, so {list(self.structure_)} must be as "
                    "they were then."
                )
            parts = copy.deepcopy(self.networks_)
            X = in_column_order(X, input_names(self))
        return self._fitting_rows(X), parts

    def _structure(self) -> dict[str, Any]:
        """The arguments that shape the networks."""
        settings = self.get_params(deep=False)
        names = [name for name in ("horizon", "recipe", "rounding", "hidden") if name in settings]
        limits = self.system.actions.__getstate__()
        sizes = self.system.n_states, self.system.n_signals
        polytope = limits.pop("inputs").__getstate__()
        arrays = [v.tolist() for v in (limits | polytope).values() if isinstance(v, np.ndarray)]
        return {"the plant's sizes and input limits": repr((sizes, arrays))} | {
            name: repr(settings[name]) for name in names
        }

    def _check_settings(self) -> None:
        for name, most in (("epochs", 10**9), ("batch_size", MAX_BATCH_SIZE)):
            if getattr(self, name) is not None:
                as_count(getattr(self, name), name, most=most)
        if self.learning_rate is not None:
            require_positive(learning_rate=self.learning_rate)
        if self.hidden is not None:
            if np.ndim(self.hidden) != 1 or not len(self.hidden):
                raise ValueError(f"hidden must list widths, such as (64, 48), not {self.hidden!r}.")
            for width in self.hidden:
                as_count(width, "Each width in hidden", most=MAX_WIDTH)

    def _deploy(self, parts: nn.ModuleDict, rows: np.ndarray) -> None:
        """Keep the trained networks, and build what `predict` runs."""
        system, policy = self.system, copy.deepcopy(parts["policy"])
        self.n_parameters_ = sum(parameter.numel() for parameter in policy.parameters())
        if self.safety:
            policy = safeguarded(policy, system, self.horizon, rows)
        self.networks_, self.structure_ = parts, self._structure()
        self.system_, self.horizon_ = system, self.horizon
        self.runner_ = Runner(policy, rows.shape[1])
