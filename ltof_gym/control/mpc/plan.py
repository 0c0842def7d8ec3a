"""What a planner returns, and what a plan really does to the plant."""

from typing import NamedTuple, Protocol

import numpy as np

from ltof_gym.control.mpc.program import HorizonProgram
from ltof_gym.systems.transition import Transition

#: A violation below this share of a limit's scale is rounding error.
NEGLIGIBLE = 1e-6


class Plan(NamedTuple):
    """A program's variables, if any were found.

    The priced `violation`, and then `cost`, rank the plans for one observation.
    """

    variables: np.ndarray | None
    status: str
    cost: float = np.inf
    violation: float = 0.0


class Planner(Protocol):
    """Solves a program on one thread."""

    def __call__(self, p: np.ndarray, fixed: np.ndarray | None = None, soft: bool = True) -> Plan:
        """The best plan at the parameters `p`.

        `fixed` holds the integer inputs of the first steps. If no plan keeps the limits, the
        status is "infeasible", and with `soft` the plan is the one that violates least.
        """

    def forget(self) -> None:
        """Make the next solve independent of the earlier ones."""


class Rollout(NamedTuple):
    """Each plan's cost, and how far it passes each limit that MPC holds it to, in scales.

    `violations` has the states and then the constraints, for each step and the end, in one row.
    """

    cost: np.ndarray
    violations: np.ndarray


def roll_out(program: HorizonProgram, observations: np.ndarray, plans: np.ndarray) -> Rollout:
    """Run the plant under `plans`, of shape (rows, horizon, n_actions), made admissible."""
    system, step = program.system, program.system.derived(Transition)
    x, preview, memory = program.layout.split(observations)
    now, results = np.hstack([x, memory]), []
    with np.errstate(all="ignore"):
        # The last step is repeated for the violations of the state that it leaves.
        for k in [*range(program.horizon), -1]:
            results.append(step.apply(np.hstack([now, plans[:, k], preview[:, k]])))
            now = results[-1][:, : step.memory.stop]
        run = np.stack(results, 1)
        cost = run[:, :-1, step.cost].sum(1) + system.terminal_cost(
            run[:, -2, step.x], preview[:, -1]
        )
        violations = np.where(program.held, run[..., step.violation] / program.limit_scales, 0.0)
    return Rollout(cost, violations.reshape(len(run), -1))


def limit_weights(program: HorizonProgram, p: np.ndarray) -> np.ndarray:
    """The price of one scale in each column of `Rollout.violations`. None is quite free."""
    preview = program.layout.split(p[: program.layout.size])[1]
    with np.errstate(all="ignore"):
        prices = program.system.derived(Transition).prices(preview) * program.limit_scales
    prices = np.nan_to_num(prices, nan=1.0, posinf=1e300)
    return np.tile(np.maximum(prices, 1e-6 * prices.max() or 1.0), program.horizon + 1)
