"""Train Stable-Baselines3's PPO and DPCPolicy on the building for the same time, and compare."""

import argparse
import time
from collections.abc import Callable, Sequence

import gymnasium
import numpy as np
from gymnasium.wrappers import RescaleAction

from estimators import DPCPolicy, MPCPolicy
from ltof_gym import simulate
from ltof_gym._extras import require
from ltof_gym.datasets import make_scenarios
from ltof_gym.systems import building

HORIZON = 30


def train_ppo(seconds: float, n_envs: int) -> Callable[[np.ndarray], np.ndarray]:
    """A function from an observation to an action, after `seconds` of learning."""
    sb3 = require("stable_baselines3", "examples")
    vectors = require("stable_baselines3.common.vec_env", "examples")

    def make_env() -> gymnasium.Env:
        env = gymnasium.make("ltof_gym/Building-v0", horizon=HORIZON)
        return RescaleAction(env, -np.ones(3), np.ones(3))

    envs = vectors.VecNormalize(vectors.DummyVecEnv([make_env] * n_envs), gamma=0.97)
    settings = {"n_steps": 64, "batch_size": 16 * n_envs, "n_epochs": 5, "learning_rate": 1e-3}
    network = {"log_std_init": -1.0}
    model = sb3.PPO("MlpPolicy", envs, gamma=0.97, policy_kwargs=network, seed=0, **settings)
    deadline = time.perf_counter() + seconds
    model.learn(10**9, callback=lambda *_: time.perf_counter() < deadline)
    print(f"PPO took {model.num_timesteps:,} steps.")
    lower, upper = building().actions.lower, building().actions.upper

    def act(observation: np.ndarray) -> np.ndarray:
        share = (model.predict(envs.normalize_obs(observation), deterministic=True)[0] + 1) / 2
        return lower + share * (upper - lower)

    return act


def main(argv: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=float, default=1, help="PPO's time over DPCPolicy's")
    parser.add_argument("--short", action="store_true", help="a few seconds, to see that it runs")
    arguments = parser.parse_args(argv)
    n_samples, epochs = (50, 1) if arguments.short else (None, None)

    system = building()
    dpc = DPCPolicy(system, HORIZON, epochs=epochs, random_state=0)
    dpc.fit(*make_scenarios(system, HORIZON, n_samples=n_samples, random_state=0))
    seconds = 0.2 if arguments.short else arguments.times * dpc.fit_seconds_
    policies = {
        "DPCPolicy": dpc,
        "PPO": train_ppo(seconds, n_envs=2 if arguments.short else 16),
        "relax-and-round MPC": MPCPolicy(system, HORIZON, relax=True).fit(),
    }
    loads = system.sample_signals(100 if arguments.short else 5000, np.random.default_rng(1))
    print(f"DPCPolicy trained for {dpc.fit_seconds_:.1f} s, and PPO for {seconds:.1f} s.")
    costs = {}
    for name, policy in policies.items():
        run = simulate(system, policy, loads, [4.2, 1.8], horizon=HORIZON)
        costs[name] = float(run.priced_costs.mean())
        print(f"{name:22} cost {run.l_mean:7.3f}, out of bounds {run.violation_share:.1%} of steps")
    return costs


if __name__ == "__main__":
    main()
