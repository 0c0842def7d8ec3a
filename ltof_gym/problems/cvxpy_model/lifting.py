"""Writing a piecewise-linear model as a linear one, with a variable above each maximum."""

import numpy as np

from .model import Model
from .tape import Form, Tape, selection


def substituted(model: Model, tape: Tape, inputs: Form, freed: np.ndarray) -> Form:
    """The form on `tape` of each column of the model's own tape.

    `inputs` gives the forms of the model's ``[1, x, params]``, and then of the results in the mask
    `freed`. Every other result is recorded anew.
    """
    own = model.tape
    columns, given = inputs[: own.parameters.stop], own.parameters.stop
    for node in own.nodes:
        replaced = freed[node.columns]
        arguments = [form[:, : node.start] @ columns for form in node.arguments_of(~replaced)]
        size = node.size - replaced.sum()
        kept = tape.apply(node.operation, *arguments, size=int(size), settings=node.settings)
        both = tape.stack([kept, inputs[given : given + replaced.sum()]])
        columns = tape.stack([columns, both[np.argsort(np.argsort(replaced, kind="stable"))]])
        given += replaced.sum()
    return columns


def lifted(model: Model) -> Model | None:
    """A convex `model` with a further variable for each maximum, or `None` if it has none.

    Its optimum has the same ``x``, because convexity presses each new variable onto its bound.
    """
    own = model.tape
    freed = own.mask([])
    varies = own.depending_on(own.variables)
    maxima = [node for node in own.nodes if node.operation in ("maximum", "max")]
    for node in maxima:
        freed[node.columns] = varies[node.columns]
    extra = int(freed.sum())
    if not extra:
        return None
    tape = Tape(own.n_variables + extra, own.n_parameters)
    old, new, params = np.split(np.arange(tape.width), [own.variables.stop, tape.variables.stop])
    inputs = selection(np.concatenate([old, params, new]), tape.width)
    columns = substituted(model, tape, inputs, freed)
    rows = [model.inequalities]
    for node in maxima:
        results = freed[node.columns]
        for argument in node.arguments_of(results):
            width = argument.shape[0] // max(results.sum(), 1)
            above = np.repeat(node.start + np.flatnonzero(results), width)
            rows.append(argument - selection(above, own.width))
    return Model(
        tape,
        model.cost @ columns,
        own.stack(rows) @ columns,
        model.equalities @ columns,
        np.pad(model.lower, (0, extra), constant_values=-np.inf),
        np.pad(model.upper, (0, extra), constant_values=np.inf),
        np.pad(model.integrality, (0, extra)),
    ).simplified()
