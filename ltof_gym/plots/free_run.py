"""An identified model beside its log."""

from typing import Any

import numpy as np

from ltof_gym._extras import require
from ltof_gym.plots._axes import plain


def plot_free_run(identifier: Any, log: Any, warmup: int = 48, axes: Any = None) -> Any:
    """Draw each output of a log, and the model's run on the log's inputs alone.

    Parameters
    ----------
    identifier : fitted PlantIdentifier
    log : DataFrame
    warmup : int, default=48
        The rows whose readings the model sees. They are shaded.
    axes : sequence of matplotlib axes, optional
        One for each output.

    Returns
    -------
    ndarray of matplotlib axes
    """
    predicted, logged = identifier.predict(log, warmup), identifier.readings(log)
    names, index = identifier.get_feature_names_out(), getattr(log, "index", None)
    is_dated = getattr(getattr(index, "dtype", None), "kind", "") == "M"
    times = index if index is not None and is_dated else np.arange(len(logged))
    if axes is None:
        pyplot, size = require("matplotlib.pyplot", "plot"), (8, 1 + 2 * len(names))
        axes = pyplot.subplots(len(names), sharex=True, figsize=size, layout="constrained")[1]
    axes = np.atleast_1d(axes)
    for ax, name, reading, run in zip(axes, names, logged.T, predicted.T, strict=True):
        errors = (run - reading)[warmup:]
        errors = errors[np.isfinite(errors)]
        label = f"free run, RMSE {np.sqrt(np.mean(errors**2)):.3g}" if len(errors) else "free run"
        ax.axvspan(times[0], times[min(warmup, len(times) - 1)], color="0.92", label="warm-up")
        ax.plot(times, reading, ".", color="0.3", markersize=3, label="log")
        ax.plot(times, run, label=label)
        ax.set_ylabel(plain(name))
        ax.grid(alpha=0.3)
        ax.legend()
    return axes
