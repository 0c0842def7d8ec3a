"""A plant as a Gymnasium environment."""

from math import isfinite
from typing import Any

import gymnasium
import numpy as np

from ltof_gym._core.arrays import as_array
from ltof_gym.envs._episodes import OPENINGS, RENDER, Episodes, check_render_mode, diverged
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.transition import ADMISSIBLE


class ControlEnv(gymnasium.Env):
    """Runs a plant over a random stretch of a series, and is truncated after `n_steps`.

    An observation is a row of `make_scenarios`' `X`, and an action is what `predict` returns. An
    inadmissible action is replaced by the nearest admissible one. The reward is the negative stage
    cost, less the price of any broken state bound or constraint. `info` has the ``action`` applied,
    whether it was ``projected``, the stage ``cost`` and the worst ``violation``.

    If the system has `measured` only some states, an observation starts with those in place of the
    state. Then, or with `noise`, `info` has the true ``state`` too.

    Parameters
    ----------
    system : ControlSystem
    horizon : int, default=30
        Steps in the preview.
    disturbances : array-like of shape (steps, n_signals) or DataFrame, optional
        The default is drawn by ``system.sample_signals``.
    n_steps : int, optional
        Steps in an episode. The default is 288, or as many as a shorter series allows.
    noise : float, sequence or dict, optional
        The standard deviation of the Gaussian noise on each measured state.
    render_mode : {None, "rgb_array"}

    Examples
    --------
    >>> from ltof_gym.systems import building
    >>> env = ControlEnv(building(), horizon=5)
    >>> observation, info = env.reset(seed=0)
    >>> env.step([6.0, 4.0, 1.2])[4]["action"]
    array([5., 3., 1.])
    """

    metadata = RENDER

    def __init__(
        self,
        system: ControlSystem,
        horizon: int = 30,
        disturbances: Any = None,
        *,
        n_steps: int | None = None,
        noise: Any = None,
        render_mode: str | None = None,
    ) -> None:
        self.system, self.render_mode = system, check_render_mode(render_mode)
        self._episodes = Episodes(system, horizon, disturbances, n_steps, noise)
        self.observation_space, self.action_space = self._episodes.spaces()
        self._time = self._end = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode. `options` may fix the ``"start"`` in the series and the ``"state"``."""
        super().reset(seed=seed)
        picks = self.np_random.integers(OPENINGS, size=1)
        starts, openings = self._episodes.open(picks, self.np_random, options or {})
        self._start = self._time = int(starts[0])
        self._end = self._time + self._episodes.n_steps
        self._opening = self._now = openings[0]
        self._results: list[np.ndarray] = []
        return self._observed({"start": self._start})

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._time >= self._end:
            raise gymnasium.error.ResetNeeded("Call reset before step, and after each episode.")
        episodes, step = self._episodes, self._episodes.transition
        wanted = np.asarray(action, dtype=np.float64)
        if wanted.shape != self.action_space.shape or not isfinite(sum(wanted.tolist())):
            as_array(action, "The action", (self.system.n_actions,))
        row = np.concatenate((self._now, wanted, episodes.series[self._time]))
        result = step.apply(row[None])[0]
        if not isfinite(sum(values := result.tolist())):
            raise diverged(self._now[step.x], wanted)
        self._now, self._time = result[: step.memory.stop], self._time + 1
        if self.render_mode:
            self._results.append(result)
        cost, violation = values[step.cost], max(values[step.violation])
        penalty = float(result[step.violation] @ episodes.prices) if violation else 0.0
        info = {
            "action": result[step.action].copy(),
            "projected": values[step.correction] > ADMISSIBLE,
            "cost": cost,
            "violation": violation,
        }
        observation, info = self._observed(info)
        return observation, -cost - penalty, False, self._time == self._end, info

    def _observed(self, info: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        episodes = self._episodes
        if episodes.hides_state:
            info["state"] = self._now[: self.system.n_states].copy()
        return episodes.observe(np.array([self._time]), self._now[None], self.np_random)[0], info

    def render(self) -> Any:
        """A picture of the episode so far."""
        if self.render_mode is None:
            return None
        return self._episodes.picture(self._start, self._opening, self._results)
