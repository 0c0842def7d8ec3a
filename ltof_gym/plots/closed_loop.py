"""A closed-loop run against its references and bounds."""

from typing import Any

import numpy as np

from ltof_gym._extras import require
from ltof_gym.control.simulation import Run


def plot_closed_loop(
    run: Run, *, axes: Any = None, label: str | None = None, index: int = 0
) -> np.ndarray:
    """Draw each state with its reference and bounds, then the inputs, constraints and signals.

    Parameters
    ----------
    run : Run
        The result of `simulate`.
    axes : sequence of matplotlib Axes, optional
        Where to draw: in the order above, for as many as there are axes. Pass
        the result of an earlier call to lay a second run over the first.
    label : str, optional
        The run's name in the legend.
    index : int, default=0
        Which initial state's run to draw.

    Returns
    -------
    axes : ndarray of matplotlib Axes
    """
    system, signals = run.system, run.signals[index]
    shown = [*dict.fromkeys([*system.disturbance_names, *system.price_names])]
    limits = system.constraint_values(run.states[index, :-1], run.actions[index], signals)
    numbered = [f"constraint {row}" for row in range(system.n_constraints)]
    names = [*system.state_names, *system.action_names, *numbered, *shown]
    axes = _panels(len(names)) if axes is None else np.ravel(axes)
    hours = system.sample_time is not None and system.sample_time * len(signals) >= 7200
    time = np.arange(len(signals) + 1) * (system.sample_time or 1) / (3600 if hours else 1)
    unit = "hours" if hours else "seconds" if system.sample_time else "steps"
    guides = [
        np.broadcast_to(guide(signals), (len(signals), system.n_states))
        for guide in (system.reference, system.lower, system.upper)
    ]

    def steps(axis: Any, values: np.ndarray, **style: Any) -> None:
        axis.step(time, np.append(values, values[-1]), where="post", **{"lw": 1, **style})

    for position, (axis, name) in enumerate(zip(axes, names, strict=False)):
        blank, action = not axis.lines, position - system.n_states
        if action < 0:
            axis.plot(time, run.states[index, :, position], lw=1.2, label=label)
            reference, *bounds = (guide[:, position] for guide in guides)
            if blank and system.Q[position, position] > 0:
                steps(axis, reference, color="0.3", ls=":", label="reference")
            for bound in (bound for bound in bounds if blank and np.isfinite(bound).all()):
                steps(axis, bound, color="firebrick", ls="--", label="bound")
        elif action < system.n_actions:
            steps(axis, run.actions[index, :, action], alpha=0.8)
        elif action < system.n_actions + system.n_constraints:
            steps(axis, limits[:, action - system.n_actions], alpha=0.8)
            if blank:
                axis.axhline(0, color="firebrick", ls="--", lw=1)
        elif blank:
            steps(axis, signals[:, system.signal_names.index(name)], color="0.4")
        axis.set_ylabel(name)
        axis.margins(x=0)
        if axis is axes[-1] or axis.get_subplotspec().is_last_row():
            axis.set_xlabel(unit)
    entries = {
        text: handle
        for axis in axes[: system.n_states]
        for handle, text in zip(*axis.get_legend_handles_labels(), strict=True)
    }
    if entries:
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "frameon": False}
        axes[0].legend(entries.values(), entries.keys(), ncols=5, fontsize="small", **place)
    return axes


def _panels(count: int) -> np.ndarray:
    """Axes that share their time, filled column by column."""
    pyplot = require("matplotlib.pyplot", "plot")
    n_columns = -(-count // 9)
    n_rows = -(-count // n_columns)
    size = (4 + 5 * n_columns, 0.7 + 1.15 * n_rows)
    _, grid = pyplot.subplots(
        n_rows, n_columns, sharex=True, squeeze=False, figsize=size, layout="constrained"
    )
    for spare in grid.T.ravel()[count:]:
        spare.remove()
    return grid.T.ravel()[:count]
