"""Training curves."""

from itertools import groupby
from typing import Any

import numpy as np

from ._axes import given_or_new, plain


def plot_training(estimator: Any, ax: Any = None) -> Any:
    """Draw a fitted estimator's training and validation loss, stage after stage.

    Each stage has its own loss, so levels compare only within a colour.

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
    ax, done = given_or_new(ax), 0
    colours: dict[str, str] = {}
    for stage, group in groupby(epochs, lambda epoch: epoch["stage"]):
        losses = np.array([(epoch["train_loss"], epoch["valid_loss"]) for epoch in group])
        numbers, done = done + np.arange(1, len(losses) + 1), done + len(losses)
        first = stage not in colours
        colour = colours.setdefault(stage, f"C{len(colours)}")
        for loss, style, kind in zip(
            losses.T, ("-", ".--"), ("training", "validation"), strict=True
        ):
            if np.isfinite(loss).any():
                label = plain(f"{stage}: {kind}") if first else None
                ax.plot(numbers, loss, style, color=colour, label=label, markersize=3)
    if all(np.nanmin(line.get_ydata()) > 0 for line in ax.lines):
        ax.set_yscale("log")
    ax.set(xlabel="epoch", ylabel="loss")
    ax.grid(alpha=0.3)
    ax.legend()
    return ax
