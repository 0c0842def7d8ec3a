"""Running a controller in closed loop."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ltof_gym._arrays import as_rows
from ltof_gym._parallel import parallel_map, progress
from ltof_gym.mpc import SOLVED, Controller
from ltof_gym.systems import ControlSystem, ObservationLayout
from ltof_gym.systems._arguments import as_count
from ltof_gym.systems.checks import require_system
from ltof_gym.systems.scales import steady_state
from ltof_gym.systems.series import as_previews, as_series, windows
from ltof_gym.systems.transition import ADMISSIBLE, Transition

MAX_VALUES = 500_000_000
#: Up to this many runs, a compiled step on each is quicker than `predict` on all.
FEW_RUNS = 64
#: The steps of a run where no series sets its length.
DEFAULT_STEPS = 120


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
    inadmissible : ndarray of bool, of shape (runs, steps)
        Where the controller's action had to be changed.
    seconds : ndarray of shape (runs, steps)
        The controller's time for each decision.
    statuses : ndarray of str, of shape (runs, steps), or None
        The status of each solve, for MPC.
    """

    system: ControlSystem
    states: np.ndarray = field(repr=False)
    actions: np.ndarray = field(repr=False)
    signals: np.ndarray = field(repr=False)
    costs: np.ndarray = field(repr=False)
    violations: np.ndarray = field(repr=False)
    inadmissible: np.ndarray = field(repr=False)
    seconds: np.ndarray = field(repr=False)
    statuses: np.ndarray | None = field(repr=False)

    def __repr__(self) -> str:
        return (
            f"Run(runs={len(self.costs)}, steps={self.costs.shape[1]}, l_mean={self.l_mean:.6g}, "
            f"violation_share={self.violation_share:.3g}, unsolved_share={self.unsolved_share:.3g})"
        )

    @property
    def l_mean(self) -> float:
        """The mean stage cost over steps and runs, without violations."""
        return float(self.costs.mean())

    @property
    def priced_costs(self) -> np.ndarray:
        """`costs` with the violations added at their price."""
        return self.costs + self.violations @ self.system.violation_prices(self.signals)

    @property
    def max_violation(self) -> float:
        """The furthest that any state was out of bounds, in its own units."""
        return float(self.violations.max())

    @property
    def violation_share(self) -> float:
        """The share of steps with a state out of bounds by more than rounding error."""
        return float((self.violations > 1e-6 * self.system.scales.state).any(-1).mean())

    @property
    def unsolved_share(self) -> float:
        """The share of solves that ran out of time, failed, or could not meet the bounds."""
        return 0.0 if self.statuses is None else float(1 - np.isin(self.statuses, SOLVED).mean())

    @property
    def step_seconds(self) -> float:
        """The mean time of one decision."""
        return float(self.seconds.mean())


def simulate(
    system: ControlSystem,
    policy: Any,
    disturbances: Any = None,
    initial_states: Any = None,
    *,
    forecasts: Any = None,
    plant: ControlSystem | None = None,
    n_steps: int | None = None,
    horizon: int | None = None,
    n_jobs: int | None = None,
) -> Run:
    """Run `policy` in closed loop from each initial state.

    Parameters
    ----------
    system : ControlSystem
    policy : estimator, Pipeline or callable
        A fitted controller, or a function from one 1-D observation to one action.
    disturbances : array-like of shape (steps, n_signals) or DataFrame
        What really happens, with any references, bounds and prices.
    initial_states : array-like of shape (runs, n_states) or (n_states,), optional
        The default is the steady state under the mean signals. Equipment starts at rest.
    forecasts : array-like or DataFrame, optional
        What the policy previews: one series, or an array of shape (steps, horizon, n_signals)
        with the forecast issued at each step. The default is `disturbances`.
    plant : ControlSystem, optional
        The dynamics that really apply, if they differ from those of `system`.
    n_steps : int, optional
        The default is every step that has a whole preview.
    horizon : int, optional
        The length of the preview. Needed only for a plain function.
    n_jobs : int, optional
        Workers for the runs of an MPC controller.

    Returns
    -------
    Run
    """
    require_system(system)
    layout = system.layout(policy_horizon(system, policy) if horizon is None else horizon)
    ahead = layout.horizon - 1 if forecasts is None else 0
    least = 1 if n_steps is None else as_count(n_steps, "n_steps")
    if disturbances is None:
        if system.n_signals:
            raise ValueError(f"Pass disturbances with the columns {list(system.signal_names)}.")
        disturbances = np.zeros(((n_steps or DEFAULT_STEPS) + ahead, 0))
    series = as_series(system, disturbances, "disturbances", least + ahead)
    if n_steps is None:
        n_steps = len(series) - ahead
        if forecasts is not None:
            issued = not hasattr(forecasts, "keys") and np.ndim(forecasts) == 3
            rows = len(forecasts) if issued else len(as_series(system, forecasts, "forecasts", 1))
            n_steps = max(1, min(n_steps, rows if issued else rows - layout.horizon + 1))
    previews = as_previews(
        system, series if forecasts is None else forecasts, layout.horizon, n_steps
    )
    if initial_states is None:
        initial_states = steady_state(system, series.mean(0))[0]
    elif system.n_states == 1 and np.ndim(initial_states) < 2:
        initial_states = np.reshape(initial_states, (-1, 1))
    x = as_rows(initial_states, "initial_states", system.n_states, system.state_names)
    memory = np.tile(system.actions.initial_memory(), (len(x), 1))
    signals, previews = (
        np.broadcast_to(array, (len(x), *array.shape)) for array in (series[:n_steps], previews)
    )
    loop = _Loop(Transition(system, plant), layout, policy)
    return loop.run(np.hstack([x, memory]), signals, previews, None, n_jobs)


def simulate_scenarios(
    system: ControlSystem,
    policy: Any,
    X: Any,
    y: Any = None,
    horizon: int | None = None,
    n_jobs: int | None = None,
) -> Run:
    """Run `policy` from each row of `X`, for as long as its row of `y` gives a whole preview.

    The error of a row's preview against `y` stays in every later preview. Without `y`, a row is
    continued by the preview of a later row.
    """
    layout = system.layout(policy_horizon(system, policy) if horizon is None else horizon)
    rows = layout.rows(X)
    x, preview, memory = layout.split(rows)
    futures = layout.futures(rows, y)
    if not system.n_signals:
        futures = np.zeros((len(rows), DEFAULT_STEPS + layout.horizon - 1, 0))
    previews, errors = windows(futures, layout.horizon), preview - futures[:, : layout.horizon]
    loop, signals = _Loop(Transition(system), layout, policy), futures[:, : previews.shape[1]]
    errors = errors if errors.any() else None
    return loop.run(np.hstack([x, memory]), signals, previews, errors, n_jobs)


def scenario_costs(
    system: ControlSystem,
    policy: Any,
    X: Any,
    y: Any = None,
    horizon: int | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """The mean cost of a step in each run of `simulate_scenarios`, priced violations included."""
    return simulate_scenarios(system, policy, X, y, horizon, n_jobs).priced_costs.mean(1)


def policy_horizon(system: ControlSystem, policy: Any) -> int:
    """The preview that a fitted estimator or its compiled step expects."""
    if hasattr(policy, "fit"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(policy)
    if not system.n_signals:
        return 1
    owner = getattr(policy, "__self__", policy)
    width = getattr(owner, "n_features_in_", None) or getattr(owner, "n_inputs", None)
    if width is None:
        raise ValueError("Pass horizon: this policy does not say how many steps it previews.")
    return horizon_of(system, width)


def horizon_of(system: ControlSystem, width: int) -> int:
    """The horizon at which an observation has `width` entries."""
    horizon, rest = divmod(width - system.n_states - system.n_memory, system.n_signals)
    if rest or horizon < 1:
        raise ValueError(f"No horizon gives {system!r} an observation of {width} entries.")
    return horizon


class _Loop:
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
        solves = isinstance(self.policy, Controller)
        groups = [slice(i, i + 1) for i in range(n_runs)] if solves else [slice(None)]
        jobs = [
            (starts[g], signals[g], previews[g], None if errors is None else errors[g])
            for g in groups
        ]
        parts = zip(*parallel_map(self.advance, jobs, n_jobs, "simulating"), strict=True)
        results, seconds, statuses = (np.concatenate(part) for part in parts)
        return Run(
            step.system,
            states=np.concatenate([starts[:, None, step.x], results[..., step.x]], axis=1),
            actions=results[..., step.action],
            signals=signals,
            costs=results[..., step.cost],
            violations=results[..., step.violation],
            inadmissible=results[..., step.correction] > ADMISSIBLE,
            seconds=seconds,
            statuses=statuses if solves else None,
        )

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
        if isinstance(policy, Controller):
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
