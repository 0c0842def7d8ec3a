"""Variables that are settled once the parameters are known: sales, shortages, stock levels.

cvxpy makes a model name these as variables, though nobody chooses them beforehand. Each is
replaced by its best value in closed form, which leaves a smaller model of the real decisions.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from ltof_gym.problems.cvxpy_model.formula import Formula
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.settling import Reduction, settle
from ltof_gym.problems.cvxpy_model.tape import Form, Tape, reads, selection


def eliminate(
    model: Model,
    variables: Mapping[str, np.ndarray],
    bounds: np.ndarray,
    required: bool,
    n_unknown: int,
) -> tuple[list[str], Reduction]:
    """Settle `variables`: each that can be if `required`, else those that read as recourse.

    `variables` gives the positions in ``x`` by name, and `bounds` holds the parameters' two sides.
    """
    left, settled = dict(variables), []
    steps: list[Formula] = []
    while True:
        for name in _by_likelihood(model, left, required, n_unknown):
            reduction = settle(model, 1 + left[name], bounds)
            if reduction and (
                required or _reads_as_recourse(model, reduction, 1 + left[name], n_unknown)
            ):
                model, steps = reduction[0], reduction[1] + steps
                settled.append(name)
                del left[name]
                break
        else:
            return settled, (model, steps)


def restricted(reduction: Reduction, kept: np.ndarray) -> tuple[Model, Formula]:
    """The model of the `kept` variables alone, and the formula from them to all variables."""
    model, steps = reduction
    tape = Tape(len(kept), model.tape.n_parameters)
    one, own, params = np.split(np.arange(tape.width), [1, 1 + len(kept)])
    x = Form(selection(kept, model.tape.n_variables).T @ selection(own, tape.width))
    one, params = selection(one, tape.width), selection(params, tape.width)
    columns = tape.replay(model.tape, tape.stack([one, x, params]))
    for step in steps:
        x = step.form @ tape.replay(step.tape, tape.stack([one, x, params]))
    rows = (form @ columns for form in (model.cost, model.inequalities, model.equalities))
    cost, inequalities, equalities = rows
    domain = model.lower[kept], model.upper[kept], model.integrality[kept]
    small = Model(tape, cost, inequalities, equalities, *domain)
    return small.simplified(), Formula(tape, x)


def _uncertain_rows(model: Model, n_unknown: int) -> tuple[Form, Form]:
    uncertain = model.tape.following(n_unknown)
    inequalities, equalities = (
        rows[reads(rows, uncertain) > 0] for rows in (model.inequalities, model.equalities)
    )
    return inequalities, equalities


def _by_likelihood(
    model: Model, variables: Mapping[str, np.ndarray], every: bool, n_unknown: int
) -> Iterator[str]:
    """Stock levels first, which link one balance to the next; then the dearest variables."""
    in_inequalities, in_equalities = (
        np.bincount(rows.indices, minlength=model.tape.width)[1:]
        for rows in _uncertain_rows(model, n_unknown)
    )
    weights = np.abs(model.cost.toarray()[0, 1:])
    ranks = {
        name: (in_equalities[entries].max() > 1, weights[entries].sum())
        for name, entries in variables.items()
        if every or (in_inequalities + in_equalities)[entries].any()
    }
    # Among equals the later variable goes first, as slacks tend to be written last.
    return reversed(sorted(ranks, key=ranks.__getitem__))


def _reads_as_recourse(
    model: Model, reduction: Reduction, columns: np.ndarray, n_unknown: int
) -> bool:
    """Whether settling makes the constraints less uncertain, and follows other variables."""
    burdens = [
        (inequalities.shape[0] + 2 * equalities.shape[0], equalities.shape[0])
        for inequalities, equalities in (
            _uncertain_rows(m, n_unknown) for m in (model, reduction[0])
        )
    ]
    if burdens[1] >= burdens[0]:
        return False
    return any(
        step.tape.depending_on(np.setdiff1d(1 + np.arange(step.tape.n_variables), columns))[
            step.form[columns - 1].indices
        ].any()
        for step in reduction[1]
    )
