"""The data and rules that the single and the batched control environment share."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from ltof_gym._core.arrays import as_array
from ltof_gym._core.compiled import cached
from ltof_gym._core.settings import as_count, require_known
from ltof_gym._extras import require
from ltof_gym.control.simulation import Run
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.checks import require_system
from ltof_gym.systems.sampling import memories
from ltof_gym.systems.sensors import Sensors
from ltof_gym.systems.series import as_series
from ltof_gym.systems.transition import Transition

EPISODE_STEPS = 288
SYNTHETIC_STEPS = 50_000
OPENINGS = 16_384
RENDER = {"render_modes": ["rgb_array"], "render_fps": 10}


class Episodes:
    """A series, and openings on it: a step to start from, with a state and a memory.

    They are drawn once, so that a reset only has to pick one.
    """

    def __init__(
        self,
        system: ControlSystem,
        horizon: int,
        disturbances: Any,
        n_steps: int | None,
        noise: Any,
    ) -> None:
        require_system(system)
        self.system, self.layout, rng = system, system.layout(horizon), np.random.default_rng(0)
        least = horizon + (1 if n_steps is None else as_count(n_steps, "n_steps", most=10**7))
        if disturbances is None:
            disturbances = system.sample_signals(SYNTHETIC_STEPS + least, rng)
        self.series = as_series(system, disturbances, "disturbances", least).copy()
        self.n_steps = n_steps or min(EPISODE_STEPS, len(self.series) - horizon)
        self.last_start = len(self.series) - horizon - self.n_steps
        self.starts = rng.integers(self.last_start + 1, size=OPENINGS)
        states = system.sample_states(self.series[self.starts], rng)
        scales = system.scales.given(self.series)
        self.openings = np.hstack([states, memories(system, OPENINGS, rng, scales)])
        self.transition = system.derived(Transition)
        self.prices = self.transition.prices(self.series)
        # Where each observed value comes from: the series from now on or, if negative, the row.
        own = -1 - np.arange(self.openings.shape[1])
        ahead = np.arange(horizon * system.n_signals).reshape(horizon, system.n_signals)
        self.sensors = Sensors(system, noise)
        # With every state measured, an observation stays a row of a policy's `X`.
        shown = self.sensors.states if self.sensors.is_partial else np.arange(system.n_states)
        self.sources = self.layout.join(own[shown], ahead, own[system.n_states :])
        self.hides_state = self.sensors.is_partial or self.sensors.is_noisy

    @property
    def is_scheduled(self) -> bool:
        """Whether a reference or bound is a signal, so that a state suits only its own start."""
        system = self.system
        return any(side.varies.any() for side in (system.reference, system.lower, system.upper))

    def spaces(self) -> tuple[Box, Box]:
        """The observation space and the action space. States may leave their bounds."""
        far, actions = float(np.finfo(np.float32).max), self.system.actions
        return (
            Box(-far, far, (len(self.sources),), np.float64),
            Box(actions.lower, actions.upper, dtype=np.float64),
        )

    def open(
        self, picks: np.ndarray, rng: np.random.Generator, options: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first step and the row ``[x, memory]`` of an episode for each picked opening."""
        require_known(options, "start", "state")
        count, n = len(picks), self.system.n_states
        starts, now = self.starts[picks], self.openings[picks]
        if "start" in options:
            starts[:] = as_count(options["start"], "The start", 0, self.last_start)
        if "state" in options:
            shape = (count, n) if np.ndim(options["state"]) == 2 else (n,)
            now[:, :n] = as_array(options["state"], "The state", shape)
            now[:, n:] = self.system.actions.initial_memory()
        elif "start" in options and self.is_scheduled:
            now[:, :n] = self.system.sample_states(self.series[starts], rng)
        return starts, now

    def observe(self, times: np.ndarray, now: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The observations at these steps of the series, for rows that start ``[x, memory]``."""
        if self.sensors.is_noisy:
            readings, now = self.sensors.read(now, rng), now.copy()
            now[:, self.sensors.states] = readings
        return _gather(self.sources, self.series, times, now)

    def picture(self, start: int, opening: np.ndarray, results: list[np.ndarray]) -> np.ndarray:
        """The states and inputs of an episode so far, as an RGB image."""
        from ltof_gym.plots import plot_closed_loop

        system, count = self.system, min(self.system.n_states + self.system.n_actions, 12)
        figure = require("matplotlib.figure", "plot").Figure((6.4, 4.8), dpi=100)
        canvas = require("matplotlib.backends.backend_agg", "plot").FigureCanvasAgg(figure)
        axes = figure.subplots(count, sharex=True)
        if results:
            signals = self.series[None, start : start + len(results)]
            run = Run.of(self.transition, opening[None], np.array([results]), signals)
            plot_closed_loop(run, axes=axes)
        else:
            for axis, name, value in zip(axes, system.state_names, opening, strict=False):
                axis.plot(0, value, "o")
                axis.set_ylabel(name)
        canvas.draw()
        return np.array(canvas.buffer_rgba())[..., :3].copy()


def diverged(x: np.ndarray, action: np.ndarray) -> ValueError:
    """The error for a step whose result is not finite."""
    return ValueError(
        f"From the state {x.tolist()}, the action {action.tolist()} left a value that is not "
        "finite: the plant has diverged, or left the domain of its formulas."
    )


def check_render_mode(render_mode: str | None) -> str | None:
    """`render_mode`, if it is offered."""
    if render_mode not in (None, "rgb_array"):
        raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}.")
    return render_mode


@cached
def _gather(
    sources: np.ndarray, series: np.ndarray, times: np.ndarray, now: np.ndarray
) -> np.ndarray:
    observations, flat = np.empty((len(times), len(sources))), series.ravel()
    for row in range(len(times)):
        first = times[row] * series.shape[1]
        for column, source in enumerate(sources):
            if source < 0:
                observations[row, column] = now[row, np.uint64(-1 - source)]
            else:
                observations[row, column] = flat[np.uint64(first + source)]
    return observations
