"""What the learned policies share as estimators."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import joblib
import numpy as np
from sklearn.utils.validation import check_is_fitted
from torch import nn

from estimators._validation import input_names, prediction_rows
from estimators.control.base import ControlEstimator
from estimators.control.network.policy_network import PolicyNetwork
from estimators.control.safety.solved import SolvedSafety
from estimators.control.safety.tabulated import Flagged, Room, tabulate
from estimators.runtime.runner import Runner, in_chunks
from ltof_gym._core.arrays import in_column_order
from ltof_gym._core.settings import as_count, require_positive
from ltof_gym.systems.checks import require_system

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
        return self.runner_(rows) if self.repair_ is None else in_chunks(self._repaired, rows)

    def compile(self) -> Callable[[np.ndarray], np.ndarray]:
        """A fast, thread-safe function from one 1-D observation to one action, as `predict`."""
        check_is_fitted(self)
        names = input_names(self)
        if self.repair_ is None:
            return self.runner_.step(names)
        return _SafeStep(self.runner_, self.repair_, self.system_.n_actions, names).step

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "runner_")

    def _repaired(self, rows: np.ndarray) -> np.ndarray:
        assert self.repair_ is not None
        results, n = self.runner_(rows), self.system_.n_actions
        unsafe = results[:, -1] < 0
        if unsafe.any():
            results[unsafe, :n] = _mend(self.repair_, rows[unsafe].astype(float), results[unsafe])
        return results[:, :n]

    def _exact_module(self) -> nn.Module:
        check_is_fitted(self)
        if isinstance(self.repair_, SolvedSafety):
            raise ValueError(
                "The safety step can't be exported: on a nonlinear or large plant it calls a "
                "solver. Fit with safety=False to export the policy without it."
            )
        return (self.repair_ or self.runner_).module

    def _begin_fit(self, X: Any) -> tuple[np.ndarray, nn.ModuleDict | None]:
        """The checked rows, and a copy of the networks to continue from under `warm_start`."""
        require_system(self.system)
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

    def _deploy(self, parts: nn.ModuleDict) -> None:
        """Keep the trained networks, and build what `predict` runs."""
        system, policy = self.system, copy.deepcopy(parts["policy"])
        self.n_parameters_ = sum(parameter.numel() for parameter in policy.parameters())
        module, room = policy, Room(system, self.horizon)
        repair: Runner | SolvedSafety | None = None
        if self.safety and room.offsets.numel():
            curvature = np.diag(system.scales.action**-2.0)
            if isinstance(policy, PolicyNetwork):
                curvature = policy.head.curvature.numpy()
            # The safety step is seldom needed, so it runs only on the rows that are flagged.
            module, table = Flagged(policy, room), tabulate(policy, room, curvature)
            repair = (
                SolvedSafety(room, curvature) if table is None else Runner(table, room.layout.size)
            )
        self.networks_, self.structure_ = parts, self._structure()
        self.system_, self.horizon_ = system, self.horizon
        self.runner_, self.repair_ = Runner(module, room.layout.size), repair


class _SafeStep:
    """A compiled step that goes on to the safety step only where the action is unsafe."""

    def __init__(
        self,
        runner: Runner,
        repair: Runner | SolvedSafety,
        n_actions: int,
        names: Sequence[str] | None,
    ) -> None:
        self.flagged, self.repair, self.names = runner.step(names), repair, names
        self.n_inputs, self.action = runner.n_inputs, slice(n_actions)
        if isinstance(repair, Runner):
            repair.step()  # Traced now, rather than in the first emergency.

    def step(self, row: Any) -> np.ndarray:
        """The action for one 1-D observation."""
        result = self.flagged(row)
        if result.item(-1) < 0:
            rows = np.asarray(in_column_order(row, self.names), np.float64)[None]
            return _mend(self.repair, rows, result[None])[0]
        return result[self.action]


def _mend(repair: Runner | SolvedSafety, rows: np.ndarray, flagged: np.ndarray) -> np.ndarray:
    """The safety step's actions for these observations, given their rows from `Flagged`."""
    if isinstance(repair, Runner):
        return repair(rows)
    n = repair.room.system.n_actions
    pairs = zip(rows, flagged, strict=True)
    return np.array([repair(row, result[:n], result[n:-1]) for row, result in pairs])
