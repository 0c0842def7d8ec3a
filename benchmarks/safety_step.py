"""The safety step on careless actions: its time, and its violation beside an independent search."""

import time
from typing import Any

import numpy as np
import torch
from scipy.optimize import Bounds, LinearConstraint, milp

from benchmarks.hybrid_plants import Chillers, Home
from benchmarks.measure import report, seconds_per_call
from estimators.control.safety.step import safeguarded
from estimators.runtime.runner import Runner
from ltof_gym.systems import ControlSystem, LinearSystem, building
from ltof_gym.systems.sampling import memories

HORIZON = 2
HOME_SIGNALS = np.random.default_rng(0).uniform([-3, 5, 0.2, 0], [7, 25, 0.5, 0.1], (100, 4))
CHILLER_SIGNALS = np.random.default_rng(0).uniform(50, 1000, (100, 2))


def many_units() -> LinearSystem:
    """A million combinations, and a band narrower than the smallest unit."""
    sizes = np.random.default_rng(0).uniform(0.1, 0.3, 20)
    return LinearSystem(
        *(0.9, None, sizes, -1.0),
        Q=1,
        state_bounds=(1.0, 1.05),
        integer_values=[[0, 1]] * 20,
        signal_ranges={"d1": (0, 5)},
    )


class Careless(torch.nn.Module):
    """Admissible actions that pay no heed to any other limit."""

    def __init__(self, system: ControlSystem) -> None:
        super().__init__()
        self.system, self.memory = system, system.layout(HORIZON).memory_columns

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        scales = self.system.scales
        phase = 1e3 * rows[:, :1] / scales.state[0] * torch.arange(1, len(scales.action) + 1)
        wanted = torch.tensor(scales.action_center) + torch.tensor(scales.action) * phase.sin()
        return self.system.actions.admissible(wanted, rows[:, self.memory])


class Trial:
    """Careless actions and their corrections, from states on or near the bounds."""

    def __init__(self, system: Any, n_rows: int, signals: np.ndarray | None = None) -> None:
        rng, self.system, self.layout = np.random.default_rng(0), system, system.layout(HORIZON)
        signals = system.sample_signals(2000, rng) if signals is None else signals
        preview = signals[rng.integers(len(signals), size=(n_rows, HORIZON))]
        x = system.sample_states(preview[:, 0], rng)
        sides = system.lower(preview[:, 0]), system.upper(preview[:, 0])
        bound = np.where(rng.random(x.shape) < 0.5, *sides)
        bound = np.where(np.isfinite(bound) & (rng.random(x.shape) < 0.6), bound, x)
        self.rows = self.layout.join(
            0.98 * bound + 0.02 * x, preview, memories(system, n_rows, rng)
        )
        self.module = safeguarded(Careless(system), system, HORIZON, self.rows)
        self.own = Careless(system)(torch.tensor(self.rows)).numpy()
        self.runner = Runner(self.module, self.layout.size)
        self.applied = self.runner(self.rows)
        self.prices = system.violation_prices(preview[:, 0])
        self.own_prices = system.constraint_prices(preview[:, 0])
        self.tolerance = 1e-5 * self.prices @ system.scales.state

        self.unsafe = np.flatnonzero(self.violation(self.rows, self.own))
        self.left = self.violation(self.rows, self.applied)

    def violation(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The priced violation that each action leaves."""
        system, (x, preview, _) = self.system, self.layout.split(rows)
        after = system.step(x, actions, preview[:, 0])
        own = np.where(
            system.state_only_constraints,
            system.constraint_values(after, actions, preview[:, 1]),
            system.constraint_values(x, actions, preview[:, 0]),
        )
        return system.violation(after, preview[:, 1]) @ self.prices + own.clip(0) @ self.own_prices

    def least_on_a_grid(self, index: int, n_points: int) -> float:
        """The least violation in one row, over all integers and a grid of the other inputs."""
        system, row = self.system, self.rows[index]
        lower, upper = system.actions.bounds(self.layout.split(row)[2])
        axes = [*np.linspace(lower, upper, n_points).T[: system.n_inputs], *system.integer_values]
        grid = np.stack(np.meshgrid(*axes), -1).reshape(-1, system.n_actions)
        return self.violation(np.tile(row, (len(grid), 1)), grid).min()

    def least_by_highs(self, index: int) -> float:
        """A linear plant's least violation, with a binary for a level and a slack for a state."""
        system, (x, preview, memory) = self.system, self.layout.split(self.rows[index])
        n, states, unit = system.n_inputs, system.n_states, system.scales.state
        levels = np.concatenate([[], *system.integer_values])
        owner = np.repeat(np.arange(system.n_integers), [len(v) for v in system.integer_values])
        lower, upper = system.actions.bounds(memory)
        free, sizes = (
            system.step(x, np.zeros(system.n_actions), preview[0]),
            system.scales.action[:n],
        )
        push = np.hstack([system.B_u * sizes, system.B_delta[:, owner] * levels]) / unit[:, None]
        one = np.pad(np.eye(system.n_integers)[:, owner], ((0, 0), (n, states)))
        faces = np.pad(system.actions.inputs.G * sizes, ((0, 0), (0, len(levels) + states)))
        rows = [
            (np.hstack([push, np.eye(states)]), (system.lower(preview[1]) - free) / unit, np.inf),
            (np.hstack([push, -np.eye(states)]), -np.inf, (system.upper(preview[1]) - free) / unit),
            (one, 1, 1),
            (faces, -np.inf, system.actions.inputs.h),
        ]
        allowed = (levels >= lower[n:][owner]) & (levels <= upper[n:][owner])
        size = self.prices @ unit
        return (
            size
            * milp(
                np.concatenate([np.zeros(n + len(levels)), self.prices * unit / size]),
                constraints=[LinearConstraint(*row) for row in rows if len(row[0])],
                integrality=np.repeat([0, 1, 0], [n, len(levels), states]),
                bounds=Bounds(
                    np.pad(lower[:n] / sizes, (0, len(levels) + states)),
                    np.concatenate([upper[:n] / sizes, allowed, np.full(states, np.inf)]),
                ),
            ).fun
        )


def measure(name: str, trial: Trial, n_points: int | None = None) -> None:
    """Compare with HiGHS, or with a grid of `n_points` for each continuous input."""
    picked, start = trial.unsafe[:50], time.process_time()
    least = np.array(
        [
            trial.least_on_a_grid(i, n_points) if n_points else trial.least_by_highs(i)
            for i in picked
        ]
    )
    peer, step = (time.process_time() - start) / len(picked), trial.runner.step()
    for kind, rows in (
        ("kept", np.delete(trial.rows, trial.unsafe, 0)),
        ("corrected", trial.rows[picked]),
    ):
        seconds = seconds_per_call(lambda rows=rows: [step(row) for row in rows], 0.2)
        print(f"{name}: {1e6 * seconds / len(rows):.3g} us for an action that is {kind}")
    print(f"{name}: {1e6 * peer:.0f} us for {'the grid' if n_points else 'HiGHS'}")
    worse = trial.left[picked] > 1.001 * least + trial.tolerance
    report(f"{name}: rows of {len(picked)} that violate more than that", worse.sum(), at_most=0)


def main() -> None:
    measure("building", Trial(building(), 400))
    measure("20 units", Trial(many_units(), 400))
    measure("home", Trial(Home(), 400, HOME_SIGNALS), 601)
    measure("two chillers", Trial(Chillers(2), 2000, CHILLER_SIGNALS), 7)


if __name__ == "__main__":
    main()
