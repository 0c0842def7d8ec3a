"""What a simulation needs to know of the kinds of policy that it takes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ltof_gym._core.arrays import in_column_order
from ltof_gym.control.mpc import RecedingHorizon
from ltof_gym.systems import ControlSystem, ObservationLayout
from ltof_gym.systems.checks import require_same_order

#: A function from rows of observations to rows of actions.
Decider = Callable[[np.ndarray], Any]


def is_stateful(policy: Any) -> bool:
    """Whether it is a `Controller`, or like one: it takes readings, and remembers the rest."""
    return all(hasattr(policy, name) for name in ("step", "reset", "horizon"))


def policy_horizon(system: ControlSystem, policy: Any) -> int:
    """The preview that a fitted estimator, its compiled step or a `Controller` expects."""
    if is_stateful(policy):
        return policy.horizon
    if hasattr(policy, "fit"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(policy)
    if not system.n_signals:
        return 1
    owner = getattr(policy, "__self__", policy)
    width = getattr(owner, "n_features_in_", None) or getattr(owner, "n_inputs", None)
    if width is None:
        raise ValueError("Pass horizon: this policy does not say how many steps it previews.")
    horizon, rest = divmod(width - system.n_states - system.n_memory, system.n_signals)
    if rest or horizon < 1:
        raise ValueError(f"No horizon gives {system!r} an observation of {width} entries.")
    return horizon


def require_suited(system: ControlSystem, policy: Any) -> None:
    """Refuse a policy whose own plant lists the names of `system` in another order."""
    if (own := _own_system(policy)) is not None:
        seen = "measured" if is_stateful(policy) else "state_names"
        require_same_order(system, own, "The policy's system", seen)


def decider(policy: Any, layout: ObservationLayout, statuses: list[str]) -> Decider:
    """The policy at the start of a run. MPC adds the status of each solve to `statuses`."""
    if isinstance(policy, RecedingHorizon):
        policy.prepare()
        policy.forget()

        def solve(rows: np.ndarray) -> np.ndarray:
            action, status = policy.act(rows[0])
            statuses.append(status)
            return action

        return solve
    if not hasattr(policy, "predict"):
        return lambda rows: [policy(row) for row in rows]
    if not hasattr(policy, "feature_names_in_"):
        return policy.predict
    import pandas as pd

    # A Pipeline wants the columns of its training table, in that table's order.
    names = list(policy.feature_names_in_)
    order = np.argsort(in_column_order(pd.Series(range(len(names)), names), layout.names))
    return lambda rows: policy.predict(pd.DataFrame(rows[:, order], columns=names))


def _own_system(policy: Any) -> ControlSystem | None:
    """The plant that the policy was made for, through Pipelines, searches and compiled steps."""
    if hasattr(policy, "steps"):
        return _own_system(policy.steps[-1][1])
    for name in ("best_estimator_", "__self__"):
        if hasattr(policy, name):
            return _own_system(getattr(policy, name))
    own = getattr(policy, "system_", getattr(policy, "system", None))
    return own if isinstance(own, ControlSystem) else None
