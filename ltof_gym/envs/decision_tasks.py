"""The entry points of the registered decision environments."""

from functools import partial
from typing import Any

from ltof_gym import datasets
from ltof_gym.envs.decision import DecisionEnv, DecisionVectorEnv

OWN_OPTIONS = ("num_envs", "regret", "render_mode", "autoreset_mode", "max_episode_steps")


def _make(kind: type, dataset: str, **options: Any) -> Any:
    """Options that the environment doesn't take go to the data set, which is seeded by default."""
    own = {name: options.pop(name) for name in OWN_OPTIONS if name in options}
    problem, X, y = getattr(datasets, dataset)(**{"random_state": 0, **options})
    return kind(problem, X, y, **own)


portfolio_env = partial(_make, DecisionEnv, "make_portfolio")
portfolio_vector_env = partial(_make, DecisionVectorEnv, "make_portfolio")
nonconvex_qp_env = partial(_make, DecisionEnv, "make_nonconvex_qp")
nonconvex_qp_vector_env = partial(_make, DecisionVectorEnv, "make_nonconvex_qp")
acopf_env = partial(_make, DecisionEnv, "make_acopf")
acopf_vector_env = partial(_make, DecisionVectorEnv, "make_acopf")
