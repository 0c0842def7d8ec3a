"""The record of a closed-loop simulation."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ltof_gym.control.mpc import SOLVED
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.transition import ADMISSIBLE, Transition


@dataclass(eq=False)
class Run:
    """Closed-loop trajectories. The first axis of each array counts the initial states.

    Attributes
    ----------
    states : ndarray of shape (runs, steps + 1, n_states)
    actions : ndarray of shape (runs, steps, n_actions)
        What was applied: the controller's action, or the nearest admissible one.
    signals : ndarray of shape (runs, steps, n_signals)
    costs : ndarray of shape (runs, steps)
        Stage costs, without violations.
    violations : ndarray of shape (runs, steps, n_states)
        How far each state was out of bounds at the start of each step.
    constraint_violations : ndarray of shape (runs, steps, n_constraints)
        How far each row of the plant's own `constraints` was above zero.
    inadmissible : ndarray of bool, of shape (runs, steps)
        Where the controller's action had to be changed.
    seconds : ndarray of shape (runs, steps)
        The controller's time for each decision.
    statuses : ndarray of str, of shape (runs, steps), or None
        The status of each solve, for MPC.
    noise : ndarray of shape (runs, steps, n_measured), or None
        The error of each reading.
    """

    system: ControlSystem
    states: np.ndarray
    actions: np.ndarray
    signals: np.ndarray
    costs: np.ndarray
    violations: np.ndarray
    constraint_violations: np.ndarray
    inadmissible: np.ndarray
    seconds: np.ndarray
    statuses: np.ndarray | None
    noise: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        step: Transition,
        openings: np.ndarray,
        results: np.ndarray,
        signals: np.ndarray,
        seconds: np.ndarray | None = None,
        statuses: np.ndarray | None = None,
        noise: np.ndarray | None = None,
    ) -> Self:
        """The runs that began at `openings`, from the rows that `step` returned."""
        return cls(
            step.system,
            states=np.concatenate([openings[:, None, step.x], results[..., step.x]], axis=1),
            actions=results[..., step.action],
            signals=signals,
            costs=results[..., step.cost],
            violations=results[..., step.violation][..., : step.system.n_states],
            constraint_violations=results[..., step.violation][..., step.system.n_states :],
            inadmissible=results[..., step.correction] > ADMISSIBLE,
            seconds=np.full(results.shape[:2], np.nan) if seconds is None else seconds,
            statuses=statuses,
            noise=noise,
        )

    def __repr__(self) -> str:
        return (
            f"Run(runs={len(self.costs)}, steps={self.costs.shape[1]}, l_mean={self.l_mean:.6g}, "
            f"violation_share={self.violation_share:.3g}, unsolved_share={self.unsolved_share:.3g})"
        )

    @property
    def measurements(self) -> np.ndarray:
        """What the sensors read before each step, of shape (runs, steps, n_measured)."""
        exact = self.states[:, :-1, self.system.measured_states]
        return exact if self.noise is None else exact + self.noise

    @property
    def l_mean(self) -> float:
        """The mean stage cost over steps and runs, without violations."""
        return float(self.costs.mean())

    @property
    def priced_costs(self) -> np.ndarray:
        """`costs` with the violations added at their price."""
        system = self.system
        states = self.violations @ system.violation_prices(self.signals)
        own = self.constraint_violations @ system.constraint_prices(self.signals)
        return self.costs + states + own

    @property
    def max_violation(self) -> float:
        """The furthest that any state bound or constraint was broken, in its own units."""
        return float(self.constraint_violations.max(initial=self.violations.max()))

    @property
    def violation_share(self) -> float:
        """The share of steps with a state bound or constraint broken, rounding aside."""
        states = self.violations > 1e-6 * self.system.scales.state
        own = self.constraint_violations > 1e-6 * self.system.constraint_scales
        return float((states.any(-1) | own.any(-1)).mean())

    @property
    def unsolved_share(self) -> float:
        """The share of solves that ran out of time, failed, or could not meet the bounds."""
        return 0.0 if self.statuses is None else float(1 - np.isin(self.statuses, SOLVED).mean())

    @property
    def step_seconds(self) -> float:
        """The mean time of one decision."""
        return float(self.seconds.mean())
