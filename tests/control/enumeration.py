"""The independent truth for MPC: running every sequence of actions through the plant."""

import itertools

import numpy as np


def enumerate_plans(system, horizon, row, inputs=()):
    """The least violation and its least cost. `inputs` lists values of each continuous input."""
    choices = list(itertools.product(*inputs, *system.integer_values))
    plans = np.array(list(itertools.product(choices, repeat=horizon)), float)
    x, preview, memory = system.layout(horizon).split(np.tile(row, (len(plans), 1)))
    cost, violation, allowed = np.zeros((3, len(plans)))
    prices, own_prices = system.violation_prices(preview[0]), system.constraint_prices(preview[0])
    ahead = system.state_only_constraints
    for k in range(horizon):
        action, now, later = plans[:, k], preview[:, k], preview[:, min(k + 1, horizon - 1)]
        allowed += (system.actions.admissible(action, memory) == action).all(1)
        cost += system.stage_cost(x, action, now, memory)
        violation += system.constraint_values(x, action, now).clip(0) @ (own_prices * ~ahead)
        x = system.step(x, action, now)
        memory = system.actions.next_memory(memory, action)
        violation += system.violation(x, later) @ prices
        violation += system.constraint_values(x, action, later).clip(0) @ (own_prices * ahead)
    cost += system.terminal_cost(x, preview[:, -1])
    least = violation[allowed == horizon].min()
    return least, cost[(allowed == horizon) & (violation <= least * (1 + 1e-9))].min()
