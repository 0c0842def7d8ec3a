"""Running a fitted policy on a real plant."""

import copy
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted
from torch import nn

from estimators.control.base import ControlEstimator
from estimators.control.feedback.design import Design, design
from estimators.control.feedback.loop import NEVER_READ, STATE, Actuate, Observe, WholeStep
from estimators.runtime.c_controller import LoopDescription
from estimators.runtime.runner import Runner
from ltof_gym._core.arrays import as_floats, as_row, in_column_order, require_finite
from ltof_gym._core.specification import Specification
from ltof_gym.systems import ControlSystem
from ltof_gym.systems._arguments import as_amounts
from ltof_gym.systems.series import as_series

MAX_STATES, RECORDED_STEPS = 300, 24
READINGS = ("used", "missing", "rejected")
REJECTED = READINGS.index("rejected")


class Controller(Specification):
    """A fitted policy with all that a real loop needs around it.

    A Kalman observer estimates the states that have no sensor, and a constant disturbance that
    takes up any unmeasured load or wrong gain. The action is corrected for that disturbance, so no
    steady error is left. The controller remembers its last action and the dwell timers. It bridges
    a missing reading by the model, and so too a reading far outside what the plant can do.

    Parameters
    ----------
    policy : fitted DPCPolicy, ImitationPolicy or MPCPolicy
    measurement_noise : float, sequence or dict, optional
        The standard deviation of each sensor. The default is what `PlantIdentifier` found, or else
        next to none.
    process_noise : float, sequence or dict, optional
        The standard deviation of each state's unforeseen change in one step.

    Attributes
    ----------
    estimate : ndarray of shape (n_states,)
        The plant's state at the last `step`.
    status : dict
        For each sensor, whether its last reading was "used", "missing" or "rejected".

    Examples
    --------
    >>> from estimators import MPCPolicy
    >>> from ltof_gym.systems import LinearSystem
    >>> room = LinearSystem(0.9, 0.5, None, 0.1, Q=1, reference=21, input_bounds=(0, 6))
    >>> controller = Controller(MPCPolicy(room, horizon=2).fit())
    >>> controller.step([21.0], [[5.0], [5.0]]).round(3)
    array([3.2])
    >>> controller.step([np.nan], [[5.0], [5.0]]).round(3), controller.status
    (array([3.2]), {'x1': 'missing'})
    """

    def __init__(
        self, policy: ControlEstimator, *, measurement_noise: Any = None, process_noise: Any = None
    ) -> None:
        if not isinstance(policy, ControlEstimator):
            raise ValueError(
                f"policy must be a fitted DPCPolicy, ImitationPolicy or MPCPolicy, not a "
                f"{type(policy).__name__}."
            )
        check_is_fitted(policy)
        # A later fit of the user's policy leaves this controller as it is.
        self.policy, system = copy.copy(policy), policy.system_
        if system.n_states > MAX_STATES:
            raise ValueError(f"A Controller observes at most {MAX_STATES} states.")
        sensors = getattr(system, "measurement_noise", None)
        if measurement_noise is not None:
            sensors = as_amounts(measurement_noise, "measurement_noise", system.measured, 0.0)
        covariance = getattr(system, "process_covariance", None)
        if process_noise is not None:
            deviations = as_amounts(process_noise, "process_noise", system.state_names, 0.0)
            covariance = np.diag(deviations**2)
        x, signals = system.scales.state_center, np.nan_to_num(system.signal_ranges.mean(1))
        if (typical := getattr(policy, "typical_row_", None)) is not None:
            x, (signals, *_), _ = system.layout(self.horizon).split(typical)
        self.matrices = design(system, x, signals, covariance, sensors)._asdict()
        self.reset()

    @property
    def system(self) -> ControlSystem:
        """The policy's model of the plant."""
        return self.policy.system_

    @property
    def horizon(self) -> int:
        """The steps that `step` previews."""
        return self.policy.horizon_

    @property
    def status(self) -> dict[str, str]:
        sensors = self.system.measured
        return {name: READINGS[int(code)] for name, code in zip(sensors, self.codes, strict=True)}

    def reset(self, state: Any = None, last_action: Any = None) -> None:
        """Forget the past.

        Parameters
        ----------
        state : array-like of shape (n_states,), optional
            By default, the steady state that the next readings and signals suggest.
        last_action : array-like of shape (n_actions,), optional
            What the plant's inputs are now, where ramps or switching costs make that matter.
        """
        system = self.system
        sensors, memory = len(system.measured), system.actions.initial_memory()
        start, silence = self.matrices["start"], NEVER_READ
        if state is not None:
            start, silence = as_row(state, system.n_states, system.state_names), NEVER_READ / 2
        if last_action is not None:
            action = as_row(last_action, system.n_actions, system.action_names)
            memory[: system.n_actions] = action[: len(memory)]
        self.state = np.concatenate([start, np.zeros(sensors), memory, np.full(sensors, silence)])
        self.estimate, self.codes = start.copy(), np.ones(sensors)
        _ = self._functions  # Compiled now, so that the first step is as quick as any other.

    def step(self, measurements: Any, preview: Any = None) -> np.ndarray:
        """The action to apply until the next step.

        Parameters
        ----------
        measurements : array-like of shape (n_measured,), or dict
            The readings of ``system.measured``. NaN or None marks one that is missing.
        preview : array-like or DataFrame of shape (horizon, n_signals)
            The signals from this step on. A plant that has none needs no preview.

        Returns
        -------
        ndarray of shape (n_actions,)
        """
        observe, act, actuate, n_observed = self._functions
        system, n_state = self.system, len(self.state)
        readings = self._readings(measurements)
        observed = observe(np.concatenate([self.state, readings, self._preview(preview).ravel()]))
        result = actuate(np.concatenate([observed[n_observed:], act(observed[:n_observed])]))
        require_finite(result, "The controller's next state")
        before, self.codes = self.codes, result[n_state + system.n_actions :]
        self.state = result[:n_state]
        self.estimate = observed[n_observed : n_observed + system.n_states]
        for index, code in enumerate(self.codes.tolist()):
            if code == REJECTED and before[index] != REJECTED:
                warnings.warn(
                    f"The reading {readings[index]:g} of {system.measured[index]!r} is far outside "
                    "what the plant can do. It is rejected, and the model bridges the gap.",
                    RuntimeWarning,
                    stacklevel=2,
                )
        return result[n_state : n_state + system.n_actions]

    def _readings(self, measurements: Any) -> np.ndarray:
        names = self.system.measured
        if type(measurements) is not np.ndarray:
            if isinstance(measurements, Mapping):
                if unknown := set(measurements) - set(names):
                    raise ValueError(f"{sorted(unknown)} are not among the sensors {list(names)}.")
                measurements = [measurements.get(name) for name in names]
            measurements = in_column_order(measurements, names)
        readings = as_floats(measurements, "measurements").ravel()
        if len(readings) != len(names):
            raise ValueError(f"measurements must be those of {list(names)}, not {len(readings)}.")
        return np.maximum(np.minimum(readings, 1e30), -1e30)

    def _preview(self, preview: Any) -> np.ndarray:
        system, horizon = self.system, self.horizon
        if not system.n_signals:
            return np.empty(0)
        is_ready = type(preview) is np.ndarray and preview.shape == (horizon, system.n_signals)
        if is_ready and preview.dtype == float and np.isfinite(preview).all():
            return preview
        return as_series(system, [] if preview is None else preview, "preview", horizon)[:horizon]

    @cached_property
    def _halves(self) -> tuple[Observe, Actuate]:
        arguments = self.system, self.horizon, Design(**self.matrices)
        return Observe(*arguments), Actuate(*arguments)

    @cached_property
    def _functions(self) -> tuple[Callable, Callable, Callable, int]:
        observe, actuate = (Runner(half, half.n_inputs).step() for half in self._halves)
        return observe, self.policy.compile(), actuate, self._halves[0].layout.size

    @property
    def n_features_in_(self) -> int:
        """The width of ``[state, measurements, preview]``."""
        return self._halves[0].n_inputs

    def _exact_module(self) -> nn.Module:
        if not hasattr(self.policy, "_exact_module"):
            raise ValueError(f"{type(self.policy).__name__} can't be exported: it calls a solver.")
        return WholeStep(self._halves[0], self.policy._exact_module(), self._halves[1])

    def _closed_loop(self) -> LoopDescription:
        """A short run of the model under an unmeasured load, with a lost and a false reading."""
        fresh, system = copy.copy(self), self.system
        fresh.reset()
        parts = np.split(fresh.state, np.cumsum(self._halves[0].state_sizes)[:-1])
        x, usual = np.split(self.matrices["point"], [system.n_states])
        signals = usual * (1 + 0.05 * np.sin(np.arange(RECORDED_STEPS + self.horizon)))[:, None]
        records = []
        for step in range(RECORDED_STEPS):
            readings = x[system.measured_states]
            readings[0] = {8: np.nan, 16: -1e20}.get(step, readings[0])
            with warnings.catch_warnings(action="ignore"):
                action = fresh.step(readings, signals[step : step + self.horizon])
            records.append((readings, action, fresh.codes))
            x = system.step(x, action, signals[step]) + 2e-3 * system.scales.state
        names = {"state": system.state_names, "measurement": system.measured}
        names |= {"signal": system.signal_names, "action": system.action_names}
        members = {name: (STATE[name], part) for name, part in zip(STATE, parts, strict=True)}
        measurements, actions, codes = map(np.array, zip(*records, strict=True))
        recorded = signals, measurements, actions, codes
        return LoopDescription(members, names, self.horizon, *recorded, system.scales.action)
