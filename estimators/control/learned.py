"""What the learned policies share as estimators."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted
from torch import nn

from estimators._validation import input_names, prediction_rows
from estimators.control.base import ControlEstimator
from estimators.control.safety.step import safeguarded
from estimators.control.training.task import PolicyTask
from estimators.rounding import Rounding, as_rounding
from estimators.runtime.runner import Runner
from estimators.training.loop import History
from estimators.training.networks import spread
from estimators.training.report import Report
from ltof_gym._core.arrays import in_column_order
from ltof_gym._core.missing_codes import refuse_missing_codes
from ltof_gym._core.settings import as_count, require_positive
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.checks import require_formulas, require_system

MAX_WIDTH, MAX_BATCH_SIZE, MAX_STATES = 2_048, 100_000, 1_000


class LearnedPolicy(ControlEstimator):
    """Predicts, compiles and scores. A subclass trains the network and passes it to `_deploy`."""

    rounding: str | Rounding
    safety: bool
    hidden: Any
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    callbacks: Sequence[Any] | None
    real_values: Sequence[float]
    warm_start: bool
    device: str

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
        step: Any = self.runner_.step(input_names(self))
        step.__self__.system = self.system_  # Lets `simulate` refuse a plant in another order.
        return step

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "runner_")

    def _exact_module(self) -> nn.Module:
        check_is_fitted(self)
        return self.runner_.module

    def _begin_fit(
        self, X: Any, y: Any, rng: np.random.Generator
    ) -> tuple[PolicyTask, nn.ModuleDict | None]:
        """The checked task, and a copy of the networks to continue from under `warm_start`."""
        self._check_settings()
        require_formulas(self.system, symbols=self.safety)
        parts = None
        if self.warm_start and self.__sklearn_is_fitted__():
            same = self._structure().items() <= self.structure_.items()
            if not same or _shape(self.system) != _shape(self.system_):
                raise ValueError(
                    "warm_start continues the last fit, so the plant's sizes and input limits, "
                    f"and {list(self._structure())}, must be as they were then."
                )
            parts = copy.deepcopy(self.networks_)
            X = in_column_order(X, input_names(self))
        rows, layout = self._fitting_rows(X), self.system.layout(self.horizon)
        refuse_missing_codes(rows, "X", layout.names, self.real_values)
        if y is not None and layout.n_signals:
            steps = layout.futures(rows, y).reshape(-1, layout.n_signals)
            refuse_missing_codes(steps, "y's steps", self.system.signal_names, self.real_values)
        task = PolicyTask(
            self.system, self.horizon, rows, y, rng, History(), self.device, self.safety,
            self.rounding, self.hidden, self.epochs, self.batch_size, self.learning_rate,
            self.callbacks,
        )  # fmt: skip
        return task, parts

    def _structure(self) -> dict[str, str]:
        """The arguments that shape the networks."""
        settings, names = self.get_params(deep=False), ("horizon", "recipe", "rounding", "hidden")
        return {name: repr(settings[name]) for name in names if name in settings}

    def _check_settings(self) -> None:
        require_system(self.system)
        as_count(self.system.n_states, "The number of the plant's states", most=MAX_STATES)
        as_rounding(self.rounding)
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
        self.typical_row_ = rows[np.abs((rows - np.median(rows, 0)) / spread(rows)).sum(1).argmin()]

    def _finish_fit(self, task: PolicyTask, report: Report) -> None:
        self.history_, self.report_ = task.history, report | {"compiled": self.runner_.compiled}


def _shape(system: ControlSystem) -> list[Any]:
    """The sizes and input limits of a plant, which a network has built in."""
    actions = system.actions
    limits = [actions.lower, actions.upper, actions.table, actions.inputs.G, actions.inputs.h]
    limits += [actions.ramp_limits, actions.min_on, actions.min_off]
    return [system.n_states, system.n_signals, system.n_memory, *(v.tolist() for v in limits)]
