"""Stepping a policy and a plant together."""

import time
from typing import Any

import numpy as np

from ltof_gym._core.parallel import parallel_map, progress
from ltof_gym.control.mpc import RecedingHorizon
from ltof_gym.control.simulation.policies import decider, is_stateful
from ltof_gym.control.simulation.run import Run
from ltof_gym.systems import ObservationLayout
from ltof_gym.systems.sensors import Sensors
from ltof_gym.systems.transition import Transition

MAX_VALUES = 500_000_000
#: Up to this many runs, a compiled step on each is quicker than `predict` on all.
FEW_RUNS = 64
#: The steps of a run on which the integration of a `derivative` is checked.
CHECKED_STEPS = 256


class Loop:
    """Steps many runs together. MPC and a `Controller` carry a state, so take them one by one."""

    def __init__(
        self,
        transition: Transition,
        layout: ObservationLayout,
        policy: Any,
        sensors: Sensors,
        rng: np.random.Generator,
    ) -> None:
        self.transition, self.layout, self.policy = transition, layout, policy
        self.sensors, self.rng, self.is_stateful = sensors, rng, is_stateful(policy)
        if sensors.is_noisy and sensors.is_partial and not self.is_stateful:
            raise ValueError(
                f"This policy needs the whole state, but only {list(transition.system.measured)} "
                "are measured. Pass Controller(policy), which estimates the others."
            )

    def run(
        self,
        starts: np.ndarray,
        signals: np.ndarray,
        previews: np.ndarray,
        errors: np.ndarray | None,
        n_jobs: int | None,
    ) -> Run:
        """The runs from the rows ``[x, memory]`` of `starts`. `errors` add to every preview."""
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
        solves, noise = isinstance(self.policy, RecedingHorizon), None
        if self.sensors.is_noisy:
            noise = self.sensors.read(np.zeros((n_runs, n_steps, self.layout.n_states)), self.rng)
        alone, arrays = solves or self.is_stateful, (starts, signals, previews, errors, noise)
        groups = [slice(i, i + 1) for i in range(n_runs)] if alone else [slice(None)]
        jobs = [tuple(None if array is None else array[g] for array in arrays) for g in groups]
        # Threads would share a Controller's state.
        parts = parallel_map(self._advance, jobs, n_jobs if solves else None, "simulating")
        results, seconds, statuses = (np.concatenate(part) for part in zip(*parts, strict=True))
        run = Run.of(step, starts, results, signals, seconds, statuses if solves else None, noise)
        if step.plant.integrator:
            picked = np.linspace(0, n_runs * n_steps - 1, CHECKED_STEPS).astype(int)
            places = np.unravel_index(np.unique(picked), (n_runs, n_steps))
            step.require_accurate(*(part[places] for part in (run.states, run.actions, signals)))
        return run

    def _advance(
        self,
        now: np.ndarray,
        signals: np.ndarray,
        previews: np.ndarray,
        errors: np.ndarray | None,
        noise: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        step, (n_runs, n_steps) = self.transition, signals.shape[:2]
        results = np.empty((n_runs, n_steps, step.correction + 1))
        seconds = np.empty((n_runs, n_steps))
        statuses: list[str] = []
        if self.is_stateful:
            self.policy.reset()
        decide = (
            self.policy.step if self.is_stateful else decider(self.policy, self.layout, statuses)
        )
        for k in progress(range(n_steps), "steps"):
            preview = previews[:, k] if errors is None else previews[:, k] + errors
            seen = self._seen(now, preview, None if noise is None else noise[:, k])
            start = time.perf_counter()
            actions = decide(*seen)
            seconds[:, k] = (time.perf_counter() - start) / n_runs
            actions = np.asarray(actions, dtype=np.float64).reshape(n_runs, -1)
            if actions.shape[1] != step.system.n_actions or not np.isfinite(actions).all():
                raise ValueError(
                    f"An action needs finite values for {list(step.system.action_names)}, but at "
                    f"step {k} the policy gave {actions[np.isfinite(actions).all(1).argmin()]}."
                )
            rows = np.concatenate([now[:, : step.memory.stop], actions, signals[:, k]], axis=1)
            now = results[:, k] = step.apply(np.ascontiguousarray(rows))
            if not np.isfinite(now).all():
                raise ValueError(
                    f"The closed loop diverged: step {k} left a value not finite.{step.advice}"
                )
        return results, seconds, np.array([statuses])

    def _seen(
        self, now: np.ndarray, preview: np.ndarray, noise: np.ndarray | None
    ) -> tuple[np.ndarray, ...]:
        """The policy's arguments: a `Controller`'s readings and preview, or the observations."""
        x, measured = now[:, self.transition.x], self.sensors.states
        if noise is not None:
            x = x.copy()
            x[:, measured] += noise
        if self.is_stateful:
            return x[0, measured], preview[0]
        return (self.layout.join(x, preview, now[:, self.transition.memory]),)
