"""Telling the author of a plant what is wrong with it."""

from typing import Any

import numpy as np

from ltof_gym._core.formula_checks import USE_OPS, check_formula, explained
from ltof_gym._core.names import find_columns
from ltof_gym.systems.base import ControlSystem
from ltof_gym.systems.controllability import unreachable_mode
from ltof_gym.systems.formula import Formula
from ltof_gym.systems.linearization import linearize
from ltof_gym.systems.sampling import probe_rows


def require_system(system: Any) -> None:
    """Raise an error unless `system` is a constructed `ControlSystem`."""
    if not isinstance(system, ControlSystem):
        raise TypeError(f"system must be a ControlSystem, such as building(), not {system!r}.")
    if not hasattr(system, "signal_names"):
        raise TypeError(f"{type(system).__name__}.__init__ must call super().__init__(...).")


def require_same_order(
    system: ControlSystem, other: ControlSystem, subject: str, states: str = "state_names"
) -> None:
    """Refuse a plant that has some of the names of `system`, but in other places."""
    for kind in (states, "action_names", "signal_names"):
        ours, theirs = getattr(system, kind), getattr(other, kind)
        moved = (place not in (None, at) for at, place in enumerate(find_columns(theirs, ours)))
        if len(ours) == len(theirs) and any(moved):
            raise ValueError(
                f"{subject} has the {kind} {list(theirs)}, but the system has {list(ours)}. "
                "They are matched by position, so list them in one order."
            )


def check_system(system: ControlSystem) -> None:
    """Check that a plant can be simulated, trained through and handed to a solver.

    Each formula must return finite rows of the right width, leave its arguments alone, treat each
    row by itself, and agree on NumPy arrays, torch tensors and solver symbols, with gradients that
    match finite differences. The integration of `derivative` must be accurate, and some action
    must be able to meet `constraints`. Some input must move the states, every unstable mode must
    be within the inputs' reach, and something must have a cost.

    Parameters
    ----------
    system : ControlSystem

    Raises
    ------
    ValueError
        With the first fault, and how to mend it.
    """
    require_system(system)
    _check_formulas(system, symbols=True, everywhere=True)
    _check_constraints(system)
    x, _, action, signals = probe_rows(system)
    signals = _example_signals(system, signals)
    # Near the centre only: a simulation checks the states that are really reached.
    x = system.scales.state_center + 0.2 * (x - system.scales.state_center)
    system.require_accurate(np.hstack([x, system.actions.limit(action), signals]))
    _check_structure(system, signals.mean(0))


def require_formulas(system: ControlSystem, symbols: bool = False) -> None:
    """Raise an error for the first formula that can't be trained through, or made `symbols`."""
    require_system(system)
    _check_formulas(system, symbols, everywhere=False)
    _check_constraints(system)


def _formulas(system: ControlSystem) -> list[Formula]:
    """What the plant's author wrote, with `derivative` before the step that integrates it."""
    costs = system.cost_model
    found = [system.integrator and system.integrator.derivative, system.dynamics_model]
    found += [costs.formula, costs.power, system.constraint_model.formula]
    return [formula for formula in found if isinstance(formula, Formula)]


def _check_formulas(system: ControlSystem, symbols: bool, everywhere: bool) -> None:
    """Try each formula on plausible rows. Unless `everywhere`, those outside its domain pass."""
    sizes = system.vector_sizes
    widths = (sizes.states, sizes.inputs, sizes.integers, sizes.disturbances)
    # Shapes come first, because the rows for the other checks are drawn through the dynamics.
    for formula in _formulas(system):
        with explained(formula.name, "NumPy arrays", f"Arguments have one row a case. {USE_OPS}"):
            formula.on_rows(*(np.ones((3, width)) for width in widths))
    x, _, action, signals = probe_rows(system)
    u, delta = np.hsplit(system.actions.limit(action), [sizes.inputs])
    d = _example_signals(system, signals)[:, : sizes.disturbances]
    for formula in _formulas(system):
        rows = {"x": x, "u": u, "delta": delta, "d": d}
        if not everywhere:
            with np.errstate(all="ignore"):
                results = formula.on_rows(*(part.copy() for part in rows.values()))
            inside = np.isfinite(results).reshape(len(x), -1).all(1)
            rows = {name: part[inside] for name, part in rows.items()}
        if len(rows["x"]):
            check_formula(
                *(formula.name, formula.on_rows, rows, formula.shape),
                differentiated=["x", "u", "delta"],
                domain_advice="If it never gets there, say so in the bounds and signal_ranges.",
                symbols=symbols,
            )


def _check_constraints(system: ControlSystem) -> None:
    """Refuse constraints that are proven to fail for every action, state and signal."""
    if not system.n_constraints:
        return
    system.constraint_model.given_prices  # noqa: B018
    actions, unknown = system.actions, np.full(system.n_signals, np.inf)
    lower = np.concatenate([system.lower.fixed, actions.lower, -unknown])
    upper = np.concatenate([system.upper.fixed, actions.upper, unknown])
    graph, scales = system.graph("constraint_values"), system.constraint_scales
    least = graph.ranges(lower, upper)[graph.outputs, 0]
    advice = "Each row must be at most zero: check its sign and its limit, or widen the bounds."
    for row in np.flatnonzero(least > 1e-9 * scales).tolist():
        raise ValueError(
            f"No action can meet row {row} of constraints: within the bounds it is at least "
            f"{least[row]:.4g}. {advice}"
        )
    if (linear := system.linear_constraints) is not None:
        from scipy.optimize import linprog

        unit = np.concatenate([system.scales.state, system.scales.action, np.ones(len(unknown))])
        box = np.column_stack([lower, upper]) / unit[:, None]
        rows, limits = linear.matrix * unit / scales[:, None], -linear.offset / scales
        if linprog(np.zeros(len(unit)), rows, limits, bounds=box).status == 2:
            raise ValueError(f"No action can meet all rows of constraints at once. {advice}")


def _example_signals(system: ControlSystem, stand_ins: np.ndarray) -> np.ndarray:
    try:
        return system.sample_signals(len(stand_ins), np.random.default_rng(0))
    except ValueError:
        return stand_ins


def _check_structure(system: ControlSystem, signals: np.ndarray) -> None:
    scales = system.scales
    A, B = linearize(system, scales.state_center, scales.action_center, signals)
    A, B = A * scales.state / scales.state[:, None], B * scales.action / scales.state[:, None]
    if not (B.any() or system.graph("step").depends_on(system.vector_sizes.action_columns).any()):
        raise ValueError("No input moves any state, so the plant can't be controlled.")
    if system.linear_dynamics and (mode := unreachable_mode(A, B)):
        raise ValueError(
            f"The plant is uncontrollable: a mode, mostly in {system.state_names[mode[1]]!r}, "
            f"grows by {mode[0]:.4g} each step, and no input reaches it."
        )
    costs = (system.Q, system.P, system.action_weight, system.linear_cost)
    priced = system.price_names or system.has_own_cost or system.actions.has_switching_cost
    if not (priced or any(map(np.any, costs))):
        raise ValueError(
            "Nothing has a cost. Write cost, or give Q, R, rho, prices or linear_cost."
        )
