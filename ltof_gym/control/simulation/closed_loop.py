"""Running a controller over a series, or from each row of some scenarios."""

from typing import Any

import numpy as np

from ltof_gym._core.arrays import as_generator, as_rows
from ltof_gym._core.settings import as_count
from ltof_gym.control.simulation.loop import Loop
from ltof_gym.control.simulation.policies import policy_horizon, require_suited
from ltof_gym.control.simulation.run import Run
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.checks import require_system
from ltof_gym.systems.scales import steady_state
from ltof_gym.systems.sensors import Sensors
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
    noise: Any = None,
    n_steps: int | None = None,
    horizon: int | None = None,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> Run:
    """Run `policy` in closed loop from each initial state.

    Parameters
    ----------
    system : ControlSystem
    policy : estimator, Pipeline, callable or Controller
        A fitted policy, or a function from one 1-D observation to one action. These see the whole
        state. A `Controller` sees only the system's `measured` states, and is reset for each run.
    disturbances : array-like of shape (steps, n_signals) or DataFrame
        What really happens, with any references, bounds and prices.
    initial_states : array-like of shape (runs, n_states) or (n_states,), optional
        The default is the steady state under the mean signals. Equipment starts at rest.
    forecasts : array-like or DataFrame, optional
        What the policy previews: one series, or an array of shape (steps, horizon, n_signals)
        with the forecast issued at each step. The default is `disturbances`.
    plant : ControlSystem, optional
        The dynamics that really apply, if they differ from those of `system`.
    noise : float, sequence or dict, optional
        The standard deviation of the Gaussian noise on each of the system's `measured` states.
    n_steps : int, optional
        The default is every step that has a whole preview.
    horizon : int, optional
        The length of the preview. Needed only for a plain function.
    n_jobs : int, optional
        Workers for the runs of an MPC controller.
    random_state : int, Generator or RandomState, optional
        Seeds the noise.

    Returns
    -------
    Run

    Examples
    --------
    >>> from ltof_gym.systems import LinearSystem
    >>> tank = LinearSystem(1, 1, None, -1, Q=1, reference=5)
    >>> simulate(tank, lambda seen: 5 - seen[0] + seen[1], [1, 2], [3], horizon=1).states[0, :, 0]
    array([3., 5., 5.])
    """
    require_system(system)
    require_suited(system, policy)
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
    step = system.derived(Transition) if plant is None else Transition(system, plant)
    loop = Loop(step, layout, policy, Sensors(system, noise), as_generator(random_state))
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
    require_suited(system, policy)
    layout = system.layout(policy_horizon(system, policy) if horizon is None else horizon)
    rows = layout.rows(X)
    x, preview, memory = layout.split(rows)
    futures = layout.futures(rows, y)
    if not system.n_signals:
        futures = np.zeros((len(rows), DEFAULT_STEPS + layout.horizon - 1, 0))
    previews, errors = windows(futures, layout.horizon), preview - futures[:, : layout.horizon]
    loop = Loop(system.derived(Transition), layout, policy, Sensors(system), as_generator(0))
    signals = futures[:, : previews.shape[1]]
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
