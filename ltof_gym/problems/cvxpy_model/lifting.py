"""Piecewise-linear models as linear ones."""

from dataclasses import replace

import numpy as np

from .model import Model
from .tape import Form, Tape, reads, scaled, selection


def lifted(model: Model) -> Model | None:
    """A convex `model` with a further variable above each maximum, or `None` if it has none.

    Its optimum has the same ``x``, because convexity presses each new variable onto its bound.
    """
    own = model.tape
    freed, varies = own.mask([]), own.depending_on(own.variables)
    rows = [model.inequalities]
    for node in own.nodes:
        results = varies[node.columns]
        if node.operation in ("maximum", "max") and results.any():
            freed[node.columns] = results
            for argument in node.arguments_of(results):
                width = argument.shape[0] // results.sum()
                above = np.repeat(node.start + np.flatnonzero(results), width)
                rows.append(argument - selection(above, own.width))
    extra = int(freed.sum())
    if not extra:
        return None
    tape = Tape(own.n_variables + extra, own.n_parameters)
    old, new, params = np.split(np.arange(tape.width), [own.variables.stop, tape.variables.stop])
    columns = tape.replay(own, selection(np.concatenate([old, params, new]), tape.width), freed)
    return Model(
        tape,
        model.cost @ columns,
        own.stack(rows) @ columns,
        model.equalities @ columns,
        np.pad(model.lower, (0, extra), constant_values=-np.inf),
        np.pad(model.upper, (0, extra), constant_values=np.inf),
        np.pad(model.integrality, (0, extra)),
    ).simplified()


def split_hinges(model: Model) -> tuple[Model, Form]:
    """Write the cost as a rest plus ``sum(max(rows, 0))``, for rows linear in ``x`` and `params`.

    Such terms, as the cost of a shortage, are why the mean of the parameters is not enough.
    """
    tape, weights = model.tape, model.cost.toarray()[0]
    cost, hinges = model.cost, []
    for node in tape.nodes:
        if node.operation == "maximum":
            first, second = node.arguments
            gap = first - second
            chosen = model.is_linear(gap) & (reads(gap, tape.mask(tape.parameters)) > 0)
            chosen &= weights[node.columns] > 0
            results = node.start + np.flatnonzero(chosen)
            cost = cost + Form(weights[results][None]) @ (
                second[chosen] - selection(results, tape.width)
            )
            hinges.append(scaled(gap[chosen], weights[results]))
    return replace(model, cost=cost), tape.stack(hinges)
