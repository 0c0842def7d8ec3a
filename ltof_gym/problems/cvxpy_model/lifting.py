"""Piecewise-linear models as linear ones."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.tape import Form, Node, Tape, reads, scaled, selection


def lifted(model: Model) -> Model | None:
    """A convex `model` with further variables above its maxima, or `None` if it has none.

    Its optimum has the same ``x``, because convexity presses each new variable onto its bound.
    """
    own = model.tape
    freed, varies = own.mask([]), own.depending_on(own.variables)
    epigraphs = []
    for node in own.nodes:
        results = varies[node.columns]
        if node.operation in ("maximum", "max", "sum_largest") and results.any():
            freed[node.columns] = results
            epigraphs.append(_epigraph(own, node, results))
    if not epigraphs:
        return None
    values, arguments, covers, floors = zip(*epigraphs, strict=True)
    extra = sum(map(len, floors))
    tape = Tape(own.n_variables + extra, own.n_parameters)
    old, new, params = (
        selection(columns, tape.width)
        for columns in np.split(np.arange(tape.width), [own.variables.stop, tape.variables.stop])
    )
    value, cover = (Form(sparse.block_diag(blocks)) @ new for blocks in (values, covers))
    columns = tape.replay(own, tape.stack([old, params, value]), freed)
    covered = tape.add(own.stack(arguments) @ columns, -cover)
    return Model(
        tape,
        model.cost @ columns,
        tape.stack([model.inequalities @ columns, covered]),
        model.equalities @ columns,
        np.concatenate([model.lower, *floors]),
        np.pad(model.upper, (0, extra), constant_values=np.inf),
        np.pad(model.integrality, (0, extra)),
    ).simplified()


def _epigraph(tape: Tape, node: Node, results: np.ndarray) -> tuple[Form, Form, Form, np.ndarray]:
    """Over new variables ``t``: the results are ``value @ t``, where ``arguments <= cover @ t``.

    Returns `value`, `arguments`, `cover` and the lower bounds of ``t``.
    """
    count, forms = int(results.sum()), node.arguments_of(results)
    owners = np.concatenate([np.repeat(np.arange(count), f.shape[0] // count) for f in forms])
    value, cover = selection(np.arange(count), count), selection(owners, count)
    floors = np.full(count, -np.inf)
    if node.operation == "sum_largest":
        # The sum of the k largest is k times a threshold, plus each entry's excess over it.
        value = sparse.hstack([min(node.settings[0], len(owners) / count) * value, cover.T])
        cover = sparse.hstack([cover, sparse.eye_array(len(owners))])
        floors = np.pad(floors, (0, len(owners)))
    return value, tape.stack(forms), cover, floors


def split_hinges(model: Model, n_unknown: int) -> tuple[Model, Form]:
    """Write the cost as a rest plus ``sum(max(rows, 0))``, for rows linear in ``x`` and `params`.

    Such terms, as the cost of a shortage, are why the mean of the parameters is not enough.
    """
    tape, weights = model.tape, model.cost.toarray()[0]
    cost, hinges = model.cost, []
    for node in tape.nodes:
        if node.operation == "maximum":
            first, second = node.arguments
            gap = first - second
            chosen = model.is_linear(gap) & (reads(gap, tape.following(n_unknown)) > 0)
            chosen &= weights[node.columns] > 0
            results = node.start + np.flatnonzero(chosen)
            cost = cost + Form(weights[results][None]) @ (
                second[chosen] - selection(results, tape.width)
            )
            hinges.append(scaled(gap[chosen], weights[results]))
    return replace(model, cost=cost), tape.stack(hinges)
