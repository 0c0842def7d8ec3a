"""The building environment's step, beside Pendulum-v1 and Gymnasium's SyncVectorEnv."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import gymnasium

import ltof_gym  # noqa: F401
from benchmarks.measure import report, seconds_per_call

BUILDING, COPIES = "ltof_gym/Building-v0", 1024


def stepper(env: Any) -> Callable[[], None]:
    """One step with a random action, resetting a single environment when its episode ends."""
    env.action_space.seed(0)
    env.reset(seed=0)
    actions = itertools.cycle([env.action_space.sample() for _ in range(50)])
    is_single = isinstance(env, gymnasium.Env)

    def step() -> None:
        truncated = env.step(next(actions))[3]
        if is_single and truncated:
            env.reset()

    return step


def step_seconds(*envs: Any) -> list[float]:
    """The best time of each, taking turns so that a busy spell slows them alike."""
    steps = [stepper(env) for env in envs]
    rounds = [[seconds_per_call(step, 0.5) for step in steps] for _ in range(6)]
    return [min(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    building, pendulum = step_seconds(gymnasium.make(BUILDING), gymnasium.make("Pendulum-v1"))
    print(f"one step: building {1e6 * building:.1f} us, Pendulum-v1 {1e6 * pendulum:.1f} us")
    report("building over Pendulum-v1", building / pendulum, at_most=1.5)

    # Bare copies that share one series: the quickest SyncVectorEnv that can be built.
    one = gymnasium.make(BUILDING).unwrapped
    looped = gymnasium.vector.SyncVectorEnv([lambda: copy.copy(one)] * COPIES)
    native = gymnasium.make_vec(BUILDING, COPIES)
    fast, slow = step_seconds(native, looped)
    print(f"steps a second: batched {COPIES / fast:,.0f}, SyncVectorEnv {COPIES / slow:,.0f}")
    report("batched over SyncVectorEnv", slow / fast, at_least=50)


if __name__ == "__main__":
    main()
