"""A grid's branch loadings and bus voltages against their limits."""

from typing import Any

import numpy as np

from ltof_gym._extras import require


def plot_operating_point(problem: Any, x: Any, params: Any, axes: Any = None) -> Any:
    """Draw each branch's loading and each bus's voltage, with a dot for each row.

    Parameters
    ----------
    problem : ACOPF
    x : array-like of shape (rows, n_variables)
    params : array-like of shape (rows, n_parameters)
    axes : pair of matplotlib axes, optional

    Returns
    -------
    pair of matplotlib axes
        The loadings, and the voltages. Dots beyond a limit are red.
    """
    point, case = problem.operating_point(x, params), problem.case
    if axes is None:
        axes = require("matplotlib.pyplot", "plot").subplots(2, layout="constrained")[1]
    loading = np.where(point.loading > 0, 100 * point.loading, np.nan)
    ratings = np.tile([np.nan, 100.0], (loading.shape[1], 1))
    _draw(axes[0], loading, ratings, "branch", "loading (% of rating)")
    _draw(axes[1], point.vm, case.nodes.voltage_limits[case.buses.node], "bus", "voltage (p.u.)")
    axes[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    return axes


def _draw(ax: Any, values: np.ndarray, limits: np.ndarray, element: str, label: str) -> None:
    place = np.broadcast_to(np.arange(values.shape[1]), values.shape)
    is_beyond = (values < 0.999 * limits[:, 0]) | (values > 1.001 * limits[:, 1])
    for side, name in enumerate((None, "limit")):
        edges = np.arange(values.shape[1] + 1) - 0.5
        ax.stairs(limits[:, side], edges, baseline=None, color="black", label=name)
    ax.plot(place[~is_beyond], values[~is_beyond], ".", markersize=4, label="dispatch")
    ax.plot(place[is_beyond], values[is_beyond], ".", color="red")
    ax.set(xlabel=f"{element}, in the case's order", ylabel=label)
    ax.grid(alpha=0.3)
