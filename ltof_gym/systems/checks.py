"""Telling the author of a plant what is wrong with it."""

from typing import Any

import numpy as np

from ltof_gym._core.formula_checks import check_formula, explained, require_shape
from ltof_gym.systems.base import ControlSystem
from ltof_gym.systems.linear import is_linear
from ltof_gym.systems.linearization import linearize
from ltof_gym.systems.sampling import probe_rows


def require_system(system: Any) -> None:
    """Raise an error unless `system` is a constructed `ControlSystem`."""
    if not isinstance(system, ControlSystem):
        raise TypeError(f"system must be a ControlSystem, such as building(), not {system!r}.")
    if not hasattr(system, "signal_names"):
        raise TypeError(f"{type(system).__name__}.__init__ must call super().__init__(...).")


def require_same_order(system: ControlSystem, other: ControlSystem, subject: str) -> None:
    """Refuse a plant that has some of the names of `system`, but in other places."""
    for kind in ("state_names", "action_names", "signal_names"):
        ours, theirs = getattr(system, kind), getattr(other, kind)
        if len(ours) == len(theirs) and any(
            b != a and b in ours for a, b in zip(ours, theirs, strict=True)
        ):
            raise ValueError(
                f"{subject} has the {kind} {list(theirs)}, but the system has {list(ours)}. "
                "They are matched by position, so list them in one order."
            )


def check_system(system: ControlSystem) -> None:
    """Check that a plant can be simulated, trained through and handed to a solver.

    `dynamics` and `power` must return finite rows of the right width, leave their arguments
    alone, treat each row by itself, and agree on NumPy arrays, torch tensors and solver symbols,
    with gradients that match finite differences. Some input must move the states, every unstable
    mode must be within the inputs' reach, and something must have a cost.

    Parameters
    ----------
    system : ControlSystem

    Raises
    ------
    ValueError
        With the first fault, and how to mend it.
    """
    require_system(system)
    with explained("dynamics", "NumPy arrays", "Each argument has one row a case."):
        blank = (np.ones((3, n)) for n in (system.n_states, system.n_actions, system.n_signals))
        shape = np.shape(system.step(*blank))
    require_shape("dynamics", shape, (3, system.n_states))
    x, _, action, signals = probe_rows(system)
    u, delta = np.hsplit(system.actions.limit(action), [system.n_inputs])
    signals = _example_signals(system, signals)
    arguments = {"x": x, "u": u, "delta": delta, "d": signals[:, : system.n_disturbances]}
    for name, width in (("dynamics", system.n_states), ("power", len(system.price_names))):
        if width and not is_linear(system):
            check_formula(
                *(name, getattr(system, name), arguments, (width,)),
                differentiated=["x", "u", "delta"],
                domain_advice="If it never gets there, say so in the bounds and signal_ranges.",
            )
    _check_structure(system, signals.mean(0))


def _example_signals(system: ControlSystem, stand_ins: np.ndarray) -> np.ndarray:
    try:
        return system.sample_signals(len(stand_ins), np.random.default_rng(0))
    except ValueError:
        return stand_ins


def _check_structure(system: ControlSystem, signals: np.ndarray) -> None:
    scales = system.scales
    A, B = linearize(system, scales.state_center, scales.action_center, signals)
    A, B = A * scales.state / scales.state[:, None], B * scales.action / scales.state[:, None]
    if not B.any():
        raise ValueError("No input moves any state, so the plant can't be controlled.")
    poles = np.linalg.eigvals(A)
    for pole in poles[np.abs(poles) > 1 + 1e-9] if is_linear(system) else ():
        left, sizes, _ = np.linalg.svd(np.hstack([A - pole * np.eye(len(A)), B]))
        if sizes[-1] < 1e-10 * sizes[0]:
            state = system.state_names[np.abs(left[:, -1]).argmax()]
            raise ValueError(
                f"The plant is uncontrollable: a mode, mostly in {state!r}, grows by "
                f"{abs(pole):.4g} each step, and no input reaches it."
            )
    costs = (system.Q, system.P, system.action_weight, system.linear_cost)
    if not (system.price_names or system.actions.has_switching_cost or any(map(np.any, costs))):
        raise ValueError("Nothing has a cost. Give Q, R, rho, prices or linear_cost.")
