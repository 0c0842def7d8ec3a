"""Checking a trained policy against model predictive control, on one held-out stretch."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from estimators.control.training.scenarios import Scenarios
from ltof_gym.control.mpc import RecedingHorizon

#: The stretch ends after the second number of steps, and says nothing below the first.
STEPS = (12, 120)
#: Past this many states times steps of preview, merely building the MPC problem takes too long.
MAX_MPC_SIZE = 5_000
#: The relative gap at which a solve ends.
GAP = 0.01
#: A policy is clearly worse by this share of the cost, beyond what one dear step could explain.
CLEARLY = 0.1


class Verdict(NamedTuple):
    """The mean priced cost of a step under the policy and under MPC."""

    policy: float
    mpc: float
    is_worse: bool


class MPCCheck:
    """Runs MPC from a held-out row for at most `seconds`, and then any policy for as many steps.

    Both meet the same signals, previews, plant and noise.

    Attributes
    ----------
    n_steps : int
    obstacle : str or None
        Why MPC could not be run for long enough.
    """

    def __init__(self, scenarios: Scenarios, seconds: float) -> None:
        self.scenarios, system, deadline = (
            scenarios,
            scenarios.system,
            time.perf_counter() + seconds,
        )
        self.row, self.n_steps = scenarios.validation_rows[:1], min(STEPS[1], scenarios.n_steps)
        self.previews = scenarios.stretch(self.row, 0, self.n_steps).previews[:, 0].cpu()
        self.obstacle: str | None = "the plant is too large"
        if system.n_states * scenarios.horizon > MAX_MPC_SIZE:
            return
        try:
            mpc = RecedingHorizon(system, scenarios.horizon, time_limit=seconds / STEPS[0], gap=GAP)
            self.costs, self.end = self._run(lambda row: mpc.act(row)[0], deadline)
        except ValueError as error:
            self.obstacle = str(error)
            return
        self.n_steps = len(self.costs)
        self.obstacle = None if self.n_steps >= STEPS[0] else f"it is too slow for {seconds:.2g} s"

    def judge(self, step: Callable[[np.ndarray], np.ndarray], parts: Any) -> Verdict:
        """Compare a policy's compiled `step`. Its cost to go prices what each leaves in store."""
        costs, end = self._run(step, math.inf)
        with torch.no_grad():
            ends = parts["policy"].states(torch.tensor(np.array([end, self.end]))).float()
            values = parts["value"](ends, self.previews[self.n_steps]).numpy()
        reference = self.costs.sum() + (values[1] - values[0]) * parts["policy"].units.cost
        allowance = CLEARLY * np.abs(self.costs).sum() + np.ptp(self.costs)
        is_worse = not costs.sum() <= reference + allowance
        return Verdict(float(costs.mean()), float(reference / self.n_steps), is_worse)

    def _run(
        self, decide: Callable[[np.ndarray], np.ndarray], deadline: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The priced cost of each step, and the last ``[x, memory]``."""
        scenarios, system, rng = self.scenarios, self.scenarios.system, np.random.default_rng(0)
        plant = scenarios.plants[int(self.row) % len(scenarios.plants)]
        signals, layout = scenarios.signals(self.row)[0], system.layout(scenarios.horizon)
        prices = system.violation_prices(signals), system.constraint_prices(signals)
        x, memory = np.split(scenarios.starts[self.row].cpu().numpy(), [system.n_states], 1)
        costs = []
        for index, seen in enumerate(self.previews[: self.n_steps].numpy()):
            preview = seen.reshape(1, layout.horizon, system.n_signals) * scenarios.scale
            row = layout.join(x, preview + scenarios.centre, memory)[0]
            action, (now, later) = decide(row)[None], signals[index : index + 2, None]
            cost = system.stage_cost(x, action, now, memory)
            cost = cost + system.constraint_values(x, action, now).clip(0) @ prices[1]
            x, memory = plant.step(x, action, now), system.actions.next_memory(memory, action)
            if len(scenarios.noise):
                x = x + scenarios.noise * rng.standard_normal(x.shape)
            costs.append((cost + system.violation(x, later) @ prices[0])[0])
            if time.perf_counter() > deadline or not np.isfinite(x).all():
                break
        return np.array(costs), np.hstack([x, memory])[0]
