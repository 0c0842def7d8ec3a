"""The best value of a variable once the parameters are known, in closed form."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from ltof_gym.problems.cvxpy_model.formula import TapeFormula
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.tape import Form, Tape, reads, scaled, selection, without
from ltof_gym.structure import independent_rows, row_lengths

#: A model without some variables, and the formulas that restore them in turn.
Settled = tuple[Model, list[TapeFormula]]
#: The most entries of one variable that are solved from equalities, with dense matrices.
MAX_SOLVED = 2_000


def settle(model: Model, columns: np.ndarray, bounds: np.ndarray) -> Settled | None:
    """Remove the variables in `columns`: by the equalities that hold them, then by their cost."""
    if model.integrality[columns - 1].any():
        return None
    steps: list[TapeFormula] = []
    balances = model.equalities[reads(model.equalities, model.tape.mask(columns)) > 0]
    if balances.shape[0]:
        if _is_nested(model.tape, balances, columns) or len(columns) > MAX_SOLVED:
            return None
        matrix = balances[:, columns].toarray()
        unit = matrix / row_lengths(matrix)[:, None]
        solved = np.sort(independent_rows(unit.T / row_lengths(unit.T)[:, None]))
        rows = np.sort(independent_rows(unit[:, solved] / row_lengths(unit.T)[solved]))
        inverse = linalg.inv(matrix[np.ix_(rows, solved)])
        values = -Form(inverse) @ without(balances[rows], model.tape.mask(columns[solved]))
        model = replace(model, inequalities=_with_bounds(model, columns[solved]))
        model, step = _substitute(model, columns[solved], values)
        columns, steps = np.delete(columns, solved), [step]
    if not len(columns):
        return model, steps
    best = _best_values(model, columns, bounds)
    if best is None:
        return None
    model, step = _substitute(best[0], columns, best[1])
    return model, [step, *steps]


def _best_values(
    model: Model, columns: np.ndarray, bounds: np.ndarray
) -> tuple[Model, Form] | None:
    """The model without the rows that limit `columns`, and the cheapest values within them."""
    tape, n = replace(model.tape, nodes=list(model.tape.nodes)), len(columns)
    own, rows = tape.mask(columns), _with_bounds(model, columns)
    cost = replace(model, cost=without(model.cost, ~tape.depending_on(columns))).quadratic_cost()
    coupled = _is_nested(tape, tape.stack([rows, model.equalities]), columns)
    if cost is None or coupled or reads(rows, own).max(initial=0) > 1:
        return None
    curvature = cost.sparse_hessian.diagonal()[columns - 1]
    if cost.sparse_hessian.nnz > np.count_nonzero(curvature):
        return None
    limiting = reads(rows, own) == 1
    entries = rows[limiting][:, columns]
    limits = scaled(without(rows[limiting], own), -1 / entries.data)
    below, above = (np.flatnonzero(sign * entries.data < 0) for sign in (1, -1))
    lowest, has_lowest = _largest(tape, limits[below], entries.indices[below], n)
    negated, has_highest = _largest(tape, -limits[above], entries.indices[above], n)
    # A value exists where each lower limit is at most each upper one.
    pairs = (selection(entries.indices[below], n) @ selection(entries.indices[above], n).T).tocoo()
    kept = tape.stack([rows[~limiting], limits[below[pairs.row]] - limits[above[pairs.col]]])

    slope, offset = cost.slope[columns - 1], cost.offset[columns - 1]
    params = selection(np.arange(tape.width)[tape.parameters], tape.width)
    price = tape.add(tape.constant(offset), slope @ params)
    rising, falling = slope.maximum(0), slope.minimum(0)
    least, most = (offset + rising @ a + falling @ b for a, b in (bounds, bounds[::-1]))
    free = scaled(price, -1 / np.where(curvature > 0, curvature, np.inf))
    floored = tape.apply("maximum", free, lowest)
    capped = (-tape.apply("maximum", -value, negated) for value in (free, floored))
    options = [
        free,
        floored,
        *capped,
        lowest,
        -negated,
        tape.apply("choice", price, lowest, -negated),
    ]
    option = np.select(
        [curvature > 0, ~has_highest, ~has_lowest, least >= 0, most <= 0],
        [has_lowest + 2 * has_highest, 4, 5, 4, 5],
        default=6,
    )
    values = tape.stack(options)[option * n + np.arange(n)]
    return replace(model, tape=tape, inequalities=kept), values


def _largest(tape: Tape, rows: Form, owners: np.ndarray, n: int) -> tuple[Form, np.ndarray]:
    """The largest row of each of `n` owners, or 0; and which owners have a row."""
    counts = np.bincount(owners, minlength=n)
    ordered = tape.stack([rows[np.argsort(owners, kind="stable")], tape.constant(0.0)])
    slots = np.minimum(np.arange(max(counts.max(), 2)), counts[:, None] - 1)
    table = np.where(
        counts[:, None] > 0, (np.cumsum(counts) - counts)[:, None] + slots, len(owners)
    )
    first = ordered[table[:, 0]]
    options = [first, tape.apply("maximum", first, ordered[table[:, 1]])]
    options.append(tape.apply("max", ordered[table.ravel()], size=n))
    return tape.stack(options)[np.clip(counts - 1, 0, 2) * n + np.arange(n)], counts > 0


def _substitute(model: Model, columns: np.ndarray, values: Form) -> tuple[Model, TapeFormula]:
    """The model with `values` for the variables in `columns`, and the formula of the new ``x``."""
    own = model.tape
    tape = replace(own, nodes=list(own.nodes))
    order = np.arange(own.parameters.stop)
    order[columns] = len(order) + np.arange(len(columns))
    inputs = tape.stack([selection(np.arange(len(order)), own.width), values])[order]
    step = TapeFormula(own, inputs[own.variables])
    replayed = tape.replay(own, inputs)
    decided = tape.depending_on(tape.variables)
    rows = []
    for form in map(own.widened, (model.inequalities, model.equalities)):
        new = form @ replayed
        # Entries that cancel leave rounding noise, and rows without a decision say nothing of one.
        new = new.multiply(abs(new) > 1e-12 * (abs(form) @ abs(replayed))).tocsr()
        new.eliminate_zeros()
        rows.append(new[reads(new, decided) > 0])
    cost = own.widened(model.cost) @ replayed
    return replace(
        model, tape=tape, cost=cost, inequalities=rows[0], equalities=rows[1]
    ).simplified(), step


def _with_bounds(model: Model, columns: np.ndarray) -> Form:
    """The inequalities, with the finite bounds of `columns` as further rows."""
    tape, rows = model.tape, [model.inequalities]
    for sign, side in ((-1.0, model.lower[columns - 1]), (1.0, model.upper[columns - 1])):
        finite = np.isfinite(side)
        rows.append(sign * (selection(columns[finite], tape.width) - tape.constant(side[finite])))
    return tape.stack(rows)


def _is_nested(tape: Tape, rows: Form, columns: np.ndarray) -> bool:
    """Whether `rows` read `columns` through a nonlinear operation."""
    return bool((tape.depending_on(columns) & ~tape.mask(columns))[rows.indices].any())
