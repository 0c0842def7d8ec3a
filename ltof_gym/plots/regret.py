"""The distribution of regret over rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ltof_gym.plots._axes import given_or_new, plain


def plot_regret(regrets: Mapping[str, Any] | Any, ax: Any = None) -> Any:
    """Draw the share of rows whose regret is at most each value.

    Parameters
    ----------
    regrets : array-like, or a dict or DataFrame of them
        Each row's regret, from `ltof_gym.metrics.regret`, for one model or several by name.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes
    """
    ax = given_or_new(ax)
    named = hasattr(regrets, "keys") and not hasattr(regrets, "dtype")
    for name, values in regrets.items() if named else [("", regrets)]:
        ax.ecdf(np.asarray(values, dtype=float), label=plain(name))
    ax.set(xlabel="regret", ylabel="share of rows with at most this regret")
    ax.grid(alpha=0.3)
    if named:
        ax.legend(loc="lower right")
    return ax
