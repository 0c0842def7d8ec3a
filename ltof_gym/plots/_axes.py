"""The axes to draw on."""

from typing import Any

from ltof_gym._extras import require


def given_or_new(ax: Any) -> Any:
    """`ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def plain(text: object) -> str:
    """A user's label, kept from being read as mathematics or hidden from the legend."""
    label = str(text).replace("$", r"\$")
    return f" {label}" if label.startswith("_") else label
