"""Training and test scenarios for a plant."""

from typing import Any

import numpy as np

from ltof_gym._core.arrays import as_generator
from ltof_gym._core.settings import as_count
from ltof_gym.systems import ControlSystem
from ltof_gym.systems._arguments import as_amounts
from ltof_gym.systems.sampling import memories
from ltof_gym.systems.series import as_previews, as_series, require_same_start, windows

SYNTHETIC_ROWS = 4_000
LOGGED_ROWS = 20_000
STEPS_PAST_PREVIEW = 120
MAX_VALUES = 500_000_000


def make_scenarios(
    system: ControlSystem,
    horizon: int = 30,
    *,
    disturbances: Any = None,
    n_samples: int | None = None,
    n_steps: int | None = None,
    forecasts: Any = None,
    forecast_error: Any = None,
    random_state: Any = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Observations of a plant, and the signals that followed each, in time order.

    Parameters
    ----------
    system : ControlSystem
    horizon : int, default=30
        Steps in the preview, the current one included.
    disturbances : array-like of shape (steps, n_signals) or DataFrame, optional
        A logged series of the disturbances and any other signals. A DataFrame is matched by column
        name. The default is drawn by ``system.sample_signals``.
    n_samples : int, optional
        Rows to make, spread evenly over the series. The default is 4,000 synthetic rows, or one
        for each logged step, up to 20,000.
    n_steps : int, optional
        Steps in a row of `y`. The default is ``horizon + 120``, or half of a short series.
    forecasts : array-like or DataFrame, optional
        What was forecast for `disturbances`: one series, or an array of shape
        (steps, horizon, n_signals) with the forecast issued at each step.
    forecast_error : float, sequence or dict, optional
        Adds to each signal's preview an error that grows from nothing now to this share of the
        signal's standard deviation at the end. One number applies to the disturbances only.
    random_state : int, Generator or RandomState, optional

    Returns
    -------
    X : ndarray of shape (n_samples, system.layout(horizon).size)
        A sampled state, the preview, and a sampled memory if the plant has equipment limits.
    y : ndarray of shape (n_samples, n_steps * n_signals)
        The true signals, step by step, from the row's current step on.

    Examples
    --------
    >>> from ltof_gym.systems import building
    >>> X, y = make_scenarios(building(), horizon=30, n_samples=100, random_state=0)
    >>> X.shape, y.shape
    ((100, 62), (100, 300))
    """
    layout, rng = system.layout(horizon), as_generator(random_state)
    length = horizon + STEPS_PAST_PREVIEW if n_steps is None else n_steps
    length = as_count(length, "n_steps", least=horizon)
    n_rows = SYNTHETIC_ROWS if n_samples is None else as_count(n_samples, "n_samples")
    if disturbances is not None:
        series = as_series(system, disturbances, "disturbances", n_steps or horizon + 1)
        require_same_start(system, disturbances, forecasts)
        length = n_steps or min(length, max(horizon + 1, len(series) // 2))
        n_rows = n_samples or min(len(series) - length + 1, LOGGED_ROWS)
    elif forecasts is not None:
        raise ValueError("forecasts need the disturbances that they forecast.")
    if n_rows * (layout.size + length * system.n_signals) > MAX_VALUES:
        raise ValueError(
            f"{n_rows:,} scenarios of {length:,} steps would hold more than {MAX_VALUES:,} "
            "values. Lower n_samples, n_steps or the horizon."
        )
    if disturbances is None:
        # Rows a preview apart share little, so each adds new loads.
        drawn = system.sample_signals((n_rows - 1) * horizon + length, rng)
        series = as_series(system, drawn, "The result of sample_signals", length)

    starts = np.linspace(0, len(series) - length, n_rows).round().astype(int)
    futures = windows(series, length)[starts]
    if forecasts is None:
        previews = futures[:, :horizon]
    else:
        previews = as_previews(system, forecasts, horizon, starts[-1] + 1)[starts]
    states = system.sample_states(futures[:, 0], rng)
    memory = memories(system, n_rows, rng, system.scales.given(futures[:, 0]))
    if forecast_error is not None:
        shares = as_amounts(forecast_error, "forecast_error", system.signal_names, 0.0)
        if np.isscalar(forecast_error):
            shares[system.n_disturbances :] = 0.0
        shocks = rng.standard_normal(previews.shape) * shares * series.std(0)
        shocks[:, 0] = 0.0
        previews = previews + shocks.cumsum(1) / np.sqrt(max(horizon - 1, 1))
    X = layout.join(states, previews, memory)
    if not system.n_signals:
        # scikit-learn's tools can't carry a `y` without columns.
        return X, np.zeros((n_rows, 1))
    return X, futures.reshape(n_rows, -1)
