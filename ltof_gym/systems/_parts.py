"""Building the parts of a plant from the arguments of `ControlSystem`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from ltof_gym._core.arrays import as_array, as_bounds
from ltof_gym._core.settings import as_count
from ltof_gym.systems import _arguments as read
from ltof_gym.systems.actions import ActionSet
from ltof_gym.systems.constraints import Constraints
from ltof_gym.systems.cost import Cost
from ltof_gym.systems.formula import Formula
from ltof_gym.systems.integrator import MAX_SUBSTEPS, Integrator, probes_within
from ltof_gym.systems.signals import Scheduled

Names = tuple[str, ...]


def signals(
    states: Names, actions: Names, disturbances: Names, reference: Any, bounds: Any, prices: Any
) -> tuple[Names, Scheduled, Scheduled, Scheduled]:
    """The names of all signals, and the reference and the state bounds that read them."""
    targets = read.as_entries(reference, "reference", states, 0.0)
    lows, highs = read.as_sides(bounds, "state_bounds", states)
    if not isinstance(prices, Mapping | None):
        raise ValueError(
            "prices maps the name of each price signal to what the inputs consume, such as "
            f"{{'tariff': [1.0, 0.5]}}, but is {prices!r}. Fixed prices go in linear_cost."
        )
    named = [entry for entry in (*targets, *lows, *highs) if isinstance(entry, str)]
    named += read.as_names(prices, None, "prices", "")
    names = (*disturbances, *(name for name in dict.fromkeys(named) if name not in disturbances))
    for name, count in Counter((*states, *actions, *names)).items():
        if count > 1:
            raise ValueError(f"The name {name!r} is used twice among states, inputs and signals.")
    target = Scheduled(targets, "reference", names, np.nan)
    lower = Scheduled(lows, "state_bounds", names, -np.inf)
    upper = Scheduled(highs, "state_bounds", names, np.inf)
    as_array(target.offset, "reference", (None,))
    as_bounds((lower.fixed, upper.fixed), "state_bounds", len(states))
    return names, target, lower, upper


def cost(
    states: Names,
    actions: ActionSet,
    signal_names: Names,
    reference: Scheduled,
    *,
    Q: Any,
    P: Any,
    R: Any,
    rho: Any,
    linear_cost: Any,
    prices: Mapping[str, Any],
    power: Formula | None,
    formula: Formula | None,
) -> Cost:
    """The cost, with every weight as a matrix."""
    inputs, integers = actions.names[: actions.n_inputs], actions.names[actions.n_inputs :]
    tracking = read.as_weight(Q, "Q", states)
    weights = read.as_weight(R, "R", inputs), read.as_weight(rho, "rho", integers)
    uses = [read.as_numbers(use, f"prices[{k!r}]", actions.names) for k, use in prices.items()]
    return Cost(
        reference=reference,
        Q=tracking,
        P=tracking if P is None else read.as_weight(P, "P", states),
        action_weight=block_diag(*weights),
        linear=read.as_numbers(linear_cost, "linear_cost", actions.names),
        consumption=np.reshape(uses, (len(uses), len(actions.names))),
        price_selector=np.eye(len(signal_names))[[signal_names.index(name) for name in prices]],
        power=power,
        formula=formula,
    )


def integrator(
    derivative: Formula,
    seconds: float | None,
    substeps: int | None,
    reference: Scheduled,
    limits: Constraints,
    actions: ActionSet,
    signal_ranges: np.ndarray,
) -> Integrator:
    """The integrator, with rows from all over the plant's range to choose its substeps on."""
    if seconds is None:
        raise ValueError("derivative is per second, so pass sample_time: the seconds in one step.")
    if substeps is not None:
        as_count(substeps, "substeps", most=MAX_SUBSTEPS)
    low, high = np.where(np.isnan(signal_ranges), [0.5, 1.5], signal_ranges).T
    middle = (low + high) / 2
    probes = probes_within(
        np.concatenate([limits.lower.fixed, actions.lower, low]),
        np.concatenate([limits.upper.fixed, actions.upper, high]),
        np.concatenate([reference(middle), np.zeros(len(actions.names)), middle]),
    )
    return Integrator(derivative, seconds, substeps, probes)
