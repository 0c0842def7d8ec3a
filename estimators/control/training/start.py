"""The untrained policy: a network around the regulator that suits the plant."""

import itertools
import math

import numpy as np
from torch import nn

from estimators.control.network.options import OptionHead
from estimators.control.network.policy_network import PolicyNetwork
from estimators.control.network.regulator import QuadraticModel, Regulator, Weights
from estimators.control.network.units import PolicyScaling
from estimators.control.training.rollout import ClosedLoop
from estimators.control.training.scenarios import Scenarios
from estimators.control.training.task import PolicyTask
from estimators.control.training.value import CostToGo
from estimators.rounding import NearestRounding, Rounding

#: The widths of the network under a rounding layer, which only mends a regulator, and otherwise.
ROUNDING_HIDDEN, OPTION_HIDDEN = (48, 32), (64, 48)
#: A regulator for the plant's own cost, and one that only keeps the states inside their bounds.
TRACKING, CENTRING = Weights(1.0, 0.0, 1e-6, 0.0), Weights(0.0, 0.1, 0.1, 0.0)
#: Other values that are tried for each extra weight, and the share of the cost that one must save.
EXTRA_WEIGHTS, LEAST_GAIN = (0.03, 1.0), 0.25
TRIAL_ROWS, TRIAL_STEPS = 128, 32
#: A regulator that asks for this many scales of an input at the steady state is no start.
SATURATED = 4.0


def untrained_policy(
    task: PolicyTask, scenarios: Scenarios, units: PolicyScaling, rounding: Rounding | None
) -> nn.ModuleDict:
    """The ``policy`` and its ``value``. Without a `rounding`, the policy chooses among options."""
    rows = scenarios.training_rows
    futures = scenarios.futures[rows].cpu().double().numpy()
    errors = 0 if scenarios.errors is None else scenarios.errors[rows].cpu().numpy()
    model = QuadraticModel(task.system, units, futures[:, : task.horizon] + errors, futures)
    weights, regulator = _best_regulator(task, scenarios, model)
    hidden = task.hidden or (OPTION_HIDDEN if rounding is None else ROUNDING_HIDDEN)
    network = PolicyNetwork(task.system, task.horizon, units, regulator, hidden, rounding)
    if isinstance(network.head, OptionHead):
        network.head.adapt(task.system, task.safety)
    value = CostToGo(network, regulator.costate if weights.own else None)
    return nn.ModuleDict({"policy": network, "value": value})


def _best_regulator(
    task: PolicyTask, scenarios: Scenarios, model: QuadraticModel
) -> tuple[Weights, Regulator]:
    """The plant's own regulator, tempered by trial on the real plant, where there is one to use."""
    system, rows = task.system, scenarios.draw(TRIAL_ROWS)
    previews = model.previews.reshape(len(model.previews), -1)

    def is_saturated(regulator: Regulator) -> bool:
        asked = previews @ regulator.action[model.n : -1] + regulator.action[-1]
        return bool(np.median(np.abs(asked), 0).max() > SATURATED)

    def around(regulator: Regulator) -> PolicyNetwork:
        return PolicyNetwork(system, task.horizon, model.units, regulator, [1], NearestRounding())

    def cost(regulator: Regulator) -> float:
        if is_saturated(regulator):
            return math.inf
        # The step of a rounding head holds nothing of its network, so one serves all trials.
        loop.network = around(regulator)
        # The first third is left out, since the violations that no start avoids would drown all.
        return float(loop.whole(rows, TRIAL_STEPS)[1][TRIAL_STEPS // 3 :].mean())

    # A short trial can't judge an economic plant, whose cheapest start is to run its stores down.
    if not model.tracks:
        return CENTRING, model.solve(CENTRING)
    weights, regulator = TRACKING, model.solve(TRACKING)
    if is_saturated(regulator) and not system.Q.any():
        return CENTRING, model.solve(CENTRING)
    loop = ClosedLoop(around(regulator), scenarios, task.safety)
    rows = loop.held(rows, TRIAL_STEPS)
    best, free = cost(regulator), ["centring", "effort", *["smoothing"] * system.actions.has_ramps]
    for name, extra in itertools.product(free, EXTRA_WEIGHTS):
        tried = weights._replace(**{name: extra})
        found = cost(other := model.solve(tried))
        if found < best * (1 - math.copysign(LEAST_GAIN, best)):
            best, weights, regulator = found, tried, other
    return (weights, regulator) if best < math.inf else (CENTRING, model.solve(CENTRING))
