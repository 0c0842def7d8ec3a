"""Many copies of a plant, stepped as one array."""

from math import isfinite
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ltof_gym._core.arrays import as_array
from ltof_gym._core.settings import as_count
from ltof_gym.envs._episodes import OPENINGS, RENDER, Episodes, check_render_mode, diverged
from ltof_gym.envs._seeds import split_seed
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.transition import ADMISSIBLE

MAX_OBSERVED_VALUES = 200_000_000


class ControlVectorEnv(VectorEnv):
    """`num_envs` copies of `ControlEnv`, stepped as one array.

    As in Gymnasium's own vector environments, the step after an episode's last one resets that
    copy: it ignores the action, and pays no reward.

    Parameters
    ----------
    system, horizon, disturbances, n_steps, noise, render_mode
        As for `ControlEnv`.
    num_envs : int, default=1
    max_episode_steps : int, optional
        Truncates episodes earlier, as Gymnasium's ``TimeLimit`` does for one copy.
    """

    metadata = {**RENDER, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        system: ControlSystem,
        horizon: int = 30,
        disturbances: Any = None,
        *,
        num_envs: int = 1,
        n_steps: int | None = None,
        noise: Any = None,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
    ) -> None:
        self.system, self.render_mode = system, check_render_mode(render_mode)
        self._episodes = Episodes(system, horizon, disturbances, n_steps, noise)
        self._length = self._episodes.n_steps
        if max_episode_steps is not None:
            self._length = min(self._length, as_count(max_episode_steps, "max_episode_steps"))
        most = MAX_OBSERVED_VALUES // self._episodes.layout.size
        self.num_envs = as_count(num_envs, "num_envs", most=most)
        self.single_observation_space, self.single_action_space = self._episodes.spaces()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._starts, self._times = np.zeros((2, num_envs), dtype=np.int64)
        self._openings = np.zeros((num_envs, system.n_states + system.n_memory))
        self._now, self._ended = self._openings.copy(), np.zeros(num_envs, dtype=bool)
        self._results: dict[int, list[np.ndarray]] = {}
        self._generators: dict[int, np.random.Generator] = {}
        self._is_reset = False

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode in each copy, or in those of ``options["reset_mask"]``.

        With a list of seeds, each copy starts its episodes where a `ControlEnv` with its seed does.
        """
        shared, own = split_seed(seed, self.num_envs)
        super().reset(seed=shared)
        options, every = dict(options or {}), np.ones(self.num_envs, dtype=bool)
        chosen = options.pop("reset_mask", every)
        mask = np.array(chosen if self._is_reset else every, dtype=bool)
        if seed is not None:
            self._generators = self._generators | own if np.ndim(seed) else {}
        self._open(mask, options)
        self._ended, self._is_reset = self._ended & ~mask, True
        info = {"start": self._starts.copy(), "_start": mask}
        return self._observe(info), info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._is_reset:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        episodes, step, played = self._episodes, self._episodes.transition, ~self._ended
        wanted = as_array(actions, "The actions", (self.num_envs, self.system.n_actions))
        parts = (self._now, wanted, episodes.series.take(self._times, axis=0))
        results = step.apply(np.concatenate(parts, axis=1))
        if not isfinite(np.vdot(results, results)):
            for index in np.flatnonzero(played & ~np.isfinite(results).all(1)).tolist():
                raise diverged(self._now[index, step.x], wanted[index])
        self._now, self._times = results[:, : step.memory.stop], self._times + 1
        violations = np.asfortranarray(results[:, step.violation])
        rewards = -results[:, step.cost] - violations @ episodes.prices
        info = {
            "action": results[:, step.action],
            "projected": results[:, step.correction] > ADMISSIBLE,
            "cost": results[:, step.cost],
            "violation": violations.max(1),
        }
        info |= {f"_{key}": played.copy() for key in info}
        if self.render_mode:
            for index, result in enumerate(results.copy()):
                self._results[index].append(result)
        if self._ended.any():
            rewards[self._ended] = 0.0
            self._open(self._ended, {})
        self._ended = self._times - self._starts == self._length
        observations = self._observe(info)
        return observations, rewards, np.zeros(self.num_envs, bool), self._ended.copy(), info

    def render(self) -> Any:
        """A picture of each copy's episode so far."""
        if self.render_mode is None:
            return None
        return tuple(
            self._episodes.picture(self._starts[index], self._openings[index], results)
            for index, results in self._results.items()
        )

    def _observe(self, info: dict[str, Any]) -> np.ndarray:
        """The observations. The true state is added to `info` if they don't show it."""
        if self._episodes.hides_state:
            info["state"] = self._now[:, : self.system.n_states].copy()
            info["_state"] = np.ones(self.num_envs, bool)
        return self._episodes.observe(self._times, self._now, self.np_random)

    def _open(self, mask: np.ndarray, options: dict[str, Any]) -> None:
        picks = self.np_random.integers(OPENINGS, size=mask.sum())
        for place, index in enumerate(np.flatnonzero(mask).tolist() if self._generators else ()):
            if index in self._generators:
                picks[place] = self._generators[index].integers(OPENINGS)
        starts, openings = self._episodes.open(picks, self.np_random, options)
        self._starts[mask] = self._times[mask] = starts
        self._openings[mask] = self._now[mask] = openings
        if self.render_mode:
            self._results |= {index: [] for index in np.flatnonzero(mask).tolist()}
