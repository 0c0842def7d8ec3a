"""Quality against latency."""

from typing import Any

import numpy as np

from ltof_gym.plots._axes import given_or_new, plain


def plot_tradeoff(table: Any, ax: Any = None) -> Any:
    """Draw each estimator's regret or cost against its time for one decision.

    Parameters
    ----------
    table : DataFrame
        From ``estimators.compare``. The bars are one standard error.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes
    """
    ax = given_or_new(ax)
    quality, label = ("regret", "relative regret") if "regret" in table else ("cost", "cost a step")
    for name, row in table.iterrows():
        error = np.nan_to_num(row["standard_error"])
        microseconds = 1e6 * row["decision_seconds"]
        ax.errorbar(microseconds, row[quality], error, fmt="o", capsize=3, label=plain(name))
    ax.set(xscale="log", xlabel="time for one decision (µs)", ylabel=label)
    ax.grid(alpha=0.3)
    ax.legend()
    return ax
