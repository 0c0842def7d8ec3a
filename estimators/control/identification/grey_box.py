"""The named numbers of a user's own plant."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from estimators.control.identification.log import Log, interpolated
from estimators.control.identification.prediction_error import Criterion, Simulation, minimize
from estimators.control.identification.replay import Replay
from ltof_gym._core.arrays import as_array
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.checks import require_system


class GreyBox:
    """A `Structure` over ``[parameters, first state, process noise, reading noise]``.

    All are counted from a first guess, and all but the state on a logarithmic scale, so that a
    parameter keeps its sign. One that starts at zero may take either.
    """

    def __init__(
        self,
        build: Callable[..., ControlSystem],
        initial: Mapping[str, float],
        outputs: Sequence[str],
        inputs: Sequence[str],
        log: Log,
    ) -> None:
        self.build, self.names, self.columns, self.log = (
            build,
            list(initial),
            (outputs, inputs),
            log,
        )
        self.initial = as_array(list(initial.values()), "initial", (len(initial),))
        require_system(plant := build(**initial))
        self.replays = {
            np.zeros(len(initial)).tobytes(): (replay := Replay(plant, outputs, inputs))
        }
        # Hidden states start where the first inputs would hold them beside the first readings.
        first, self.start = interpolated(log.outputs)[0], np.array(plant.scales.state_center)
        for _ in range(50):
            self.start += (first - replay.C @ self.start) @ replay.C
            drift = replay.step(self.start, log.inputs[0]).full().ravel() - self.start
            hidden = ~replay.C.any(0)
            slope = (np.eye(len(drift)) - replay.A(self.start, log.inputs[0]))[hidden][:, hidden]
            self.start[hidden] += np.linalg.lstsq(np.nan_to_num(slope), drift[hidden])[0] / 2
        self.spread = np.nanstd(log.outputs, 0)
        seen = np.nan_to_num(replay.states(self.start, log.inputs).std(0), posinf=0.0)
        self.scale = np.where(seen > 0, seen, plant.scales.state)
        self.scale = np.where(hidden, self.scale, self.spread @ replay.C)
        self.ends = np.cumsum([len(initial), plant.n_states, plant.n_states])
        self.origin = np.zeros(self.ends[-1] + len(outputs))

    def parameters(self, numbers: np.ndarray) -> dict[str, float]:
        """The plant's numbers by name."""
        own = numbers[: len(self.names)]
        values = np.where(self.initial == 0, np.sinh(own), self.initial * np.exp(own))
        return dict(zip(self.names, values.tolist(), strict=True))

    def __call__(self, numbers: np.ndarray) -> Simulation:
        own, start, process, reading = np.split(numbers.clip(-30, 30), self.ends)
        replay, inputs = self._replay(own), self.log.inputs
        if replay is None:
            return self(self.origin)._replace(outputs=np.full(self.log.outputs.shape, np.nan))
        x = replay.states(self.start + self.scale * start, inputs)
        Q = np.diag((0.02 * self.scale * np.exp(process)) ** 2)
        R = (0.05 * self.spread * np.exp(reading.clip(-8))) ** 2
        A = replay.A(x.mean(0), inputs.mean(0))
        return Simulation(x, x @ replay.C.T, A, replay.C, Q, R, np.diag(self.scale**2))

    def fitted(self, criterion: Criterion) -> np.ndarray:
        """The numbers that predict the log best, from the first guess or from near it."""
        if not np.isfinite(criterion.of(self(self.origin))):
            raise ValueError(
                "With its initial numbers the model diverges on the log. Start from others."
            )
        # The second start trusts the model over the readings, and so fits its free run first.
        trusting = self.origin + 3.0 * (np.arange(len(self.origin)) >= self.ends[-1])
        found = [minimize(criterion, self, start, 12) for start in (self.origin, trusting)]
        return minimize(criterion, self, min(found, key=lambda pair: pair[1])[0], 60)[0]

    def _replay(self, own: np.ndarray) -> Replay | None:
        """None for numbers that the plant's constructor refuses."""
        if own.tobytes() not in self.replays:
            try:
                self.replays[own.tobytes()] = Replay(
                    self.build(**self.parameters(own)), *self.columns
                )
            except ValueError, ArithmeticError:
                return None
        return self.replays[own.tobytes()]
