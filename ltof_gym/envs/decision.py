"""A decision problem as one-step episodes: see the features, decide, and pay the true cost."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ltof_gym._core.arrays import as_array
from ltof_gym._core.settings import as_count, require_known
from ltof_gym.metrics import assess, penalty, violation_prices
from ltof_gym.problems.base import Problem

MAX_VALUES = 200_000_000


class _Episodes:
    """The data and the rules, shared by the single and the batched environment."""

    def __init__(self, problem: Problem, X: Any, y: Any, regret: bool) -> None:
        self.problem, self.regret = problem, regret
        self.params = problem.check_parameters(X if y is None else y).copy()
        self.features = self.params if y is None else as_array(X, "X", (None, None))
        if not len(self.features) or len(self.features) != len(self.params):
            raise ValueError(
                f"X and y need the same number of rows, at least one, but have "
                f"{len(self.features)} and {len(self.params)}."
            )
        # Known parameters in linear constraints are part of what makes an action admissible.
        self.sees_parameters = y is None and problem.is_polyhedral
        uncertain = np.concatenate([*problem.uncertain_constraints, [False] * problem.n_variables])
        self.enforced = ~uncertain | self.sees_parameters
        judge = problem.first_stage or problem
        self.prices = 0.0 if self.enforced.all() else violation_prices(judge, self.params)

        lowest, highest = self.features.min(0), self.features.max(0)
        self.observation_space = Box(lowest - 1, highest + 1, dtype=np.float64)
        upper = np.minimum(problem.upper, problem.simplex_total or np.inf)
        self.action_space = Box(problem.lower, upper, dtype=np.float64)

    def play(self, rows: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        problem, params = self.problem, self.params[rows]
        cost, violations = problem.cost_and_violations(actions, params)
        moved = violations[:, self.enforced].max(1) > 0
        if moved.any():
            nearest = problem.nearest(
                actions[moved], params[moved] if self.sees_parameters else None
            )
            actions[moved] = nearest.require_solved("Finding an admissible action").x
            cost[moved], violations[moved] = problem.cost_and_violations(
                actions[moved], params[moved]
            )
        judge, chosen = problem.realized(actions, params)
        if chosen is not actions:
            cost, violations = judge.cost_and_violations(chosen, params)
        info = {"action": actions, "projected": moved, "violation": violations.max(1)}
        if self.regret:
            info["regret"] = assess(problem, actions, params).regret
        return -cost - penalty(problem, violations, self.prices), info


class DecisionEnv(gymnasium.Env):
    """Each episode shows one random row of `X`, takes one decision, and ends.

    The reward is the negative cost under that row's true parameters, less the price of any
    violated constraint that holds unknown parameters. An action that breaks another constraint is
    replaced by the nearest one that doesn't. `info` has the ``action`` applied, whether it was
    ``projected``, and the worst ``violation``.

    Parameters
    ----------
    problem : Problem
    X : array-like of shape (rows, n_features)
    y : array-like of shape (rows, n_parameters), optional
        The true parameters. Without it, `X` holds them.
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
        self._episodes = _Episodes(problem, X, y, regret)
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
        actions = as_array(action, "The action", (self.problem.n_variables,))[None]
        rewards, infos = self._episodes.play(np.array([self._row]), actions)
        info = {key: value[0] if value.ndim > 1 else value.item() for key, value in infos.items()}
        return self._episodes.features[self._row].copy(), float(rewards[0]), True, False, info


class DecisionVectorEnv(VectorEnv):
    """`num_envs` copies of `DecisionEnv`, stepped as one array.

    Every step ends every episode, so it returns the next episodes' observations. What the single
    environment puts in `info` is under ``info["final_info"]``.

    Parameters
    ----------
    problem, X, y, regret, render_mode
        As for `DecisionEnv`.
    num_envs : int, default=1
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.SAME_STEP}  # type: ignore[misc]

    def __init__(
        self,
        problem: Problem,
        X: Any,
        y: Any = None,
        *,
        num_envs: int = 1,
        regret: bool = False,
        render_mode: None = None,
    ) -> None:
        self.problem, self.render_mode = problem, render_mode
        self._episodes = _Episodes(problem, X, y, regret)
        width = self._episodes.features.shape[1] + problem.n_parameters + problem.n_variables
        self.num_envs = as_count(num_envs, "num_envs", most=MAX_VALUES // width)
        self.single_observation_space = self._episodes.observation_space
        self.single_action_space = self._episodes.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._rows: np.ndarray | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        require_known(options or {})
        self._rows = self.np_random.integers(len(self._episodes.features), size=self.num_envs)
        return self._episodes.features[self._rows], self._for_all({"row": self._rows.copy()})

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if self._rows is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        actions = as_array(actions, "The actions", (self.num_envs, self.problem.n_variables))
        rewards, played = self._episodes.play(self._rows, actions)
        final = {
            "final_obs": self._episodes.features[self._rows],
            "final_info": self._for_all(played),
        }
        observations, info = self.reset()
        ended = np.ones(self.num_envs, dtype=bool)
        return observations, rewards, ended, ~ended, info | self._for_all(final)

    def _for_all(self, info: dict[str, Any]) -> dict[str, Any]:
        """`info` with Gymnasium's masks, which say that every environment has each entry."""
        return info | {f"_{key}": np.ones(self.num_envs, dtype=bool) for key in info}
