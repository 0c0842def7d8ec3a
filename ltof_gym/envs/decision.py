"""A decision problem as one-step episodes: see the features, decide, and pay the true cost."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ltof_gym._core.arrays import as_array
from ltof_gym._core.settings import as_count, require_known
from ltof_gym.envs._decisions import DecisionEpisodes
from ltof_gym.envs._seeds import split_seed
from ltof_gym.problems.base import Problem

MAX_VALUES = 200_000_000


class DecisionEnv(gymnasium.Env):
    """Each episode shows one random row of `X`, takes one decision, and ends.

    The reward is the negative cost under that row's true parameters, less the price of any
    violated constraint that holds unknown parameters. An action that breaks another constraint is
    replaced by the nearest one that doesn't. Recourse variables take their best value,
    whatever the action says. `info` has the ``action`` applied, whether it was ``projected``, and
    the worst ``violation``.

    Parameters
    ----------
    problem : Problem
    X : array-like of shape (rows, n_features)
        Any known parameters are its last columns, or in a table those with their names.
    y : array-like of shape (rows, n_unknown), optional
        The true values of the unknown parameters. Without it, `X` holds all the parameters.
    regret : bool, default=False
        Also put the ``regret`` in `info`, at the cost of a reference solve for each new row.
    render_mode : None
        There is nothing to draw.

    Examples
    --------
    >>> from ltof_gym.problems import Portfolio
    >>> env = DecisionEnv(Portfolio(np.eye(2), risk_aversion=0.0), [[0.25, 0.5]])
    >>> observation, info = env.reset(seed=0)
    >>> env.step([0.0, 1.0])[1]
    0.5
    """

    def __init__(
        self,
        problem: Problem,
        X: Any,
        y: Any = None,
        *,
        regret: bool = False,
        render_mode: None = None,
    ) -> None:
        self.problem, self.render_mode = problem, render_mode
        self._episodes = DecisionEpisodes(problem, X, y, regret)
        self.observation_space = self._episodes.observation_space
        self.action_space = self._episodes.action_space
        self._row: int | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Draw a row, or take ``options["row"]``. `info` names the ``row``."""
        super().reset(seed=seed)
        features = self._episodes.features
        options = options or {}
        require_known(options, "row")
        if options.get("row") is None:
            self._row = int(self.np_random.integers(len(features)))
        else:
            self._row = as_count(options["row"], "The row", -len(features), len(features) - 1)
        return features[self._row].copy(), {"row": self._row}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._row is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        reward, info = self._episodes.play_one(self._row, action)
        return self._episodes.features[self._row].copy(), reward, True, False, info


class DecisionVectorEnv(VectorEnv):
    """`num_envs` copies of `DecisionEnv`, stepped as one array.

    As in Gymnasium's own vector environments, the step after an episode's end resets that copy: it
    ignores the action, and pays no reward. Every episode has one step, so every other step is such
    a reset, unless `autoreset_mode` says otherwise.

    Parameters
    ----------
    problem, X, y, regret, render_mode
        As for `DecisionEnv`.
    num_envs : int, default=1
    autoreset_mode : {"NextStep", "SameStep", "Disabled"}, default="NextStep"
        With "SameStep", every step decides and returns the next episodes' observations, and the
        finished ones' `info` is under ``info["final_info"]``. That is twice as fast, but some of
        Gymnasium's wrappers refuse it.
    max_episode_steps : int, optional
        Has no effect on episodes of one step.
    """

    def __init__(
        self,
        problem: Problem,
        X: Any,
        y: Any = None,
        *,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        regret: bool = False,
        render_mode: None = None,
    ) -> None:
        self.problem, self.render_mode = problem, render_mode
        self._episodes = DecisionEpisodes(problem, X, y, regret)
        width = self._episodes.features.shape[1] + problem.n_parameters + problem.n_variables
        self.num_envs = as_count(num_envs, "num_envs", most=MAX_VALUES // width)
        self.single_observation_space = self._episodes.observation_space
        self.single_action_space = self._episodes.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.metadata = {"autoreset_mode": AutoresetMode(autoreset_mode)}
        self._rows: np.ndarray | None = None
        self._ended = np.zeros(self.num_envs, bool)
        self._generators: dict[int, np.random.Generator] = {}

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Draw a row for each copy, or for those of ``options["reset_mask"]``.

        With a list of seeds, each copy draws the rows that a `DecisionEnv` with its seed does.
        """
        shared, own = split_seed(seed, self.num_envs)
        super().reset(seed=shared)
        require_known(options := options or {}, "reset_mask")
        if seed is not None:
            self._generators = self._generators | own if np.ndim(seed) else {}
        mask = np.ones(self.num_envs, bool)
        if self._rows is None:
            self._rows = np.zeros(self.num_envs, np.int64)
        elif "reset_mask" in options:
            mask = np.array(options["reset_mask"], bool)
        info = self._draw(mask)
        return self._episodes.features[self._rows], info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        mode, features = self.metadata["autoreset_mode"], self._episodes.features
        if self._rows is None or (mode is AutoresetMode.DISABLED and self._ended.any()):
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        actions = as_array(actions, "The actions", (self.num_envs, self.problem.n_variables))
        played, rewards = ~self._ended, np.zeros(self.num_envs)
        info: dict[str, Any] = {}
        if played.any():
            rewards[played], results = self._episodes.play(self._rows[played], actions[played])
            for key, values in results.items():
                info[key] = np.zeros((self.num_envs, *values.shape[1:]), values.dtype)
                info[key][played], info[f"_{key}"] = values, played.copy()
        if mode is AutoresetMode.SAME_STEP:
            info = {"final_obs": features[self._rows], "final_info": info}
            info |= {f"_{key}": played.copy() for key in info} | self._draw(played)
        else:
            info |= self._draw(self._ended) if self._ended.any() else {}
            self._ended = played.copy()
        return features[self._rows], rewards, played, np.zeros(self.num_envs, bool), info

    def _draw(self, mask: np.ndarray) -> dict[str, Any]:
        """Start new episodes in the copies of `mask`, and return their info."""
        assert self._rows is not None
        count = len(self._episodes.features)
        self._rows[mask] = self.np_random.integers(count, size=mask.sum())
        for index, generator in self._generators.items():
            if mask[index]:
                self._rows[index] = generator.integers(count)
        self._ended = self._ended & ~mask
        return {"row": self._rows.copy(), "_row": mask.copy()}
