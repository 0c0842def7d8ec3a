"""Stepping a policy and a plant together."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ltof_gym._core.parallel import parallel_map, progress
from ltof_gym.control.mpc import RecedingHorizon
from ltof_gym.control.simulation.run import Run
from ltof_gym.systems import ObservationLayout
from ltof_gym.systems.transition import Transition

MAX_VALUES = 500_000_000
#: Up to this many runs, a compiled step on each is quicker than `predict` on all.
FEW_RUNS = 64


class Loop:
    """Steps many runs together. MPC takes them one by one, so that each keeps its warm start."""

    def __init__(self, transition: Transition, layout: ObservationLayout, policy: Any) -> None:
        self.transition, self.layout, self.policy = transition, layout, policy

    def run(
        self,
        starts: np.ndarray,
        signals: np.ndarray,
        previews: np.ndarray,
        errors: np.ndarray | None,
        n_jobs: int | None,
    ) -> Run:
        step, (n_runs, n_steps) = self.transition, signals.shape[:2]
        if not n_runs:
            raise ValueError("There is no initial state to run from.")
        if n_runs * n_steps * (step.correction + 2) > MAX_VALUES:
            raise ValueError(
                f"{n_runs:,} runs of {n_steps:,} steps would hold more than {MAX_VALUES:,} values. "
                "Simulate fewer at a time."
            )
        if hasattr(self.policy, "compile") and (
            n_runs <= FEW_RUNS or hasattr(self.policy, "solve")
        ):
            self.policy = self.policy.compile()
        solves = isinstance(self.policy, RecedingHorizon)
        groups = [slice(i, i + 1) for i in range(n_runs)] if solves else [slice(None)]
        jobs = [
            (starts[g], signals[g], previews[g], None if errors is None else errors[g])
            for g in groups
        ]
        parts = zip(*parallel_map(self.advance, jobs, n_jobs, "simulating"), strict=True)
        results, seconds, statuses = (np.concatenate(part) for part in parts)
        return Run.of(step, starts, results, signals, seconds, statuses if solves else None)

    def advance(
        self, now: np.ndarray, signals: np.ndarray, previews: np.ndarray, errors: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        step, (n_runs, n_steps) = self.transition, signals.shape[:2]
        results = np.empty((n_runs, n_steps, step.correction + 1))
        seconds = np.empty((n_runs, n_steps))
        statuses: list[str] = []
        decide, shape = self.decider(statuses), (n_runs, step.system.n_actions)
        for k in progress(range(n_steps), "steps"):
            preview = previews[:, k] if errors is None else previews[:, k] + errors
            observations = self.layout.join(now[:, step.x], preview, now[:, step.memory])
            start = time.perf_counter()
            actions = decide(observations)
            seconds[:, k] = (time.perf_counter() - start) / n_runs
            actions = np.asarray(actions, dtype=np.float64).reshape(n_runs, -1)
            if actions.shape != shape or not np.isfinite(actions).all():
                raise ValueError(
                    f"An action needs finite values for {list(step.system.action_names)}, but at "
                    f"step {k} the policy gave {actions[np.isfinite(actions).all(1).argmin()]}."
                )
            rows = np.concatenate([now[:, : step.memory.stop], actions, signals[:, k]], axis=1)
            now = results[:, k] = step.apply(np.ascontiguousarray(rows))
            if not np.isfinite(now).all():
                raise ValueError(f"The closed loop diverged: step {k} left a value not finite.")
        return results, seconds, np.array([statuses])

    def decider(self, statuses: list[str]) -> Callable[[np.ndarray], Any]:
        """A function from rows of observations to actions, which adds to `statuses` if it can."""
        policy = self.policy
        if isinstance(policy, RecedingHorizon):
            policy.prepare()
            policy.forget()

            def solve(rows: np.ndarray) -> np.ndarray:
                action, status = policy.act(rows[0])
                statuses.append(status)
                return action

            return solve
        if not hasattr(policy, "predict"):
            return lambda rows: [policy(row) for row in rows]
        if not hasattr(policy, "feature_names_in_"):
            return policy.predict
        import pandas as pd

        return lambda rows: policy.predict(pd.DataFrame(rows, columns=policy.feature_names_in_))
