"""Running a controller over a series, or from each row of some scenarios."""

from typing import Any

import numpy as np

from ltof_gym._core.arrays import as_rows
from ltof_gym._core.settings import as_count
from ltof_gym.control.simulation.loop import Loop
from ltof_gym.control.simulation.run import Run
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.checks import require_same_order, require_system
from ltof_gym.systems.scales import steady_state
from ltof_gym.systems.series import as_previews, as_series, require_same_start, windows
from ltof_gym.systems.transition import Transition

#: The steps of a run where no series sets its length.
DEFAULT_STEPS = 120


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
    _require_own_order(system, policy)
    layout = system.layout(policy_horizon(system, policy) if horizon is None else horizon)
    ahead = layout.horizon - 1 if forecasts is None else 0
    least = 1 if n_steps is None else as_count(n_steps, "n_steps")
    if disturbances is None:
        if system.n_signals:
            raise ValueError(f"Pass disturbances with the columns {list(system.signal_names)}.")
        disturbances = np.zeros(((n_steps or DEFAULT_STEPS) + ahead, 0))
    series = as_series(system, disturbances, "disturbances", least + ahead)
    require_same_start(system, disturbances, forecasts)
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
    x = as_rows(initial_states, "initial_states", system.n_states, system.state_names)
    memory = np.tile(system.actions.initial_memory(), (len(x), 1))
    signals, previews = (
        np.broadcast_to(array, (len(x), *array.shape)) for array in (series[:n_steps], previews)
    )
    loop = Loop(
        system.derived(Transition) if plant is None else Transition(system, plant), layout, policy
    )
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
    _require_own_order(system, policy)
    layout = system.layout(policy_horizon(system, policy) if horizon is None else horizon)
    rows = layout.rows(X)
    x, preview, memory = layout.split(rows)
    futures = layout.futures(rows, y)
    if not system.n_signals:
        futures = np.zeros((len(rows), DEFAULT_STEPS + layout.horizon - 1, 0))
    previews, errors = windows(futures, layout.horizon), preview - futures[:, : layout.horizon]
    loop, signals = (
        Loop(system.derived(Transition), layout, policy),
        futures[:, : previews.shape[1]],
    )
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
    horizon, rest = divmod(width - system.n_states - system.n_memory, system.n_signals)
    if rest or horizon < 1:
        raise ValueError(f"No horizon gives {system!r} an observation of {width} entries.")
    return horizon


def _require_own_order(system: ControlSystem, policy: Any) -> None:
    if hasattr(policy, "system_"):
        require_same_order(system, policy.system_, "The policy's system")
