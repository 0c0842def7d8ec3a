"""Training curves."""

from typing import Any

import numpy as np

from ltof_gym.plots._axes import given_or_new, plain


def plot_training(estimator: Any, ax: Any = None) -> Any:
    """Draw a fitted estimator's training and validation loss, stage after stage.

    Stages have losses of different kinds, so if there are several each is scaled from 0 to 1.

    Parameters
    ----------
    estimator : fitted neural estimator
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes
    """
    epochs = getattr(getattr(estimator, "history_", None), "epochs", None)
    if not epochs:
        raise ValueError(f"This {type(estimator).__name__} has not trained a network.")
    ax, stages = given_or_new(ax), np.array([epoch["stage"] for epoch in epochs])
    losses = np.array([(epoch["train_loss"], epoch["valid_loss"]) for epoch in epochs])
    names = list(dict.fromkeys(stages))
    for index, stage in enumerate(names):
        own = np.where((stages == stage)[:, None], losses, np.nan)
        if len(names) > 1:
            own = (own - np.nanmin(own)) / (np.nanmax(own) - np.nanmin(own) or 1.0)
        for loss, style, kind in zip(own.T, ("-", ".:"), ("training", "validation"), strict=True):
            if np.isfinite(loss).any():
                numbers, label = np.arange(1, len(loss) + 1), plain(f"{stage}: {kind}")
                ax.plot(numbers, loss, style, color=f"C{index}", label=label, markersize=3)
    if np.nanmin(losses) > 0 and len(names) == 1:
        ax.set_yscale("log")
    ax.set(xlabel="epoch", ylabel="loss" if len(names) == 1 else "loss, scaled within each stage")
    ax.grid(alpha=0.3)
    ax.legend()
    return ax
