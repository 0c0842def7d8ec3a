"""`from_mps`: from an MPS or LP file to a `Problem`."""

import difflib
import gzip
import os
import re
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ltof_gym.problems.cvxpy_model.factoring import factorize
from ltof_gym.problems.cvxpy_model.layout import Layout
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.tape import Form, Tape, selection
from ltof_gym.problems.translated.refusals import checked_problem, require_sizes
from ltof_gym.problems.translated.stages import StagedProblem

#: Two ways to maximize that HiGHS passes over: PuLP's comment, and ``OBJSENSE MAXIMIZE``.
MAXIMIZE = re.compile(r"^(\*SENSE:|OBJSENSE\s+)MAX", re.IGNORECASE | re.MULTILINE)
#: What HiGHS says of 1e21, which Pyomo writes for an integer that has no bound.
HARMLESS = re.compile(r"is -?1e\+2\d: not integer|ignored 0 duplicate values and \d+ fractional")


def from_mps(
    path: str | os.PathLike[str],
    rhs: Sequence[str] = (),
    costs: Sequence[str] = (),
    *,
    known: Sequence[str] = (),
    recourse: Sequence[str] | None = None,
    violation_price: float | None = None,
) -> StagedProblem:
    """Read a linear, quadratic or mixed-integer model from a file that any modelling tool wrote.

    A row of parameters holds the right-hand sides in `rhs`, then the objective's coefficients in
    `costs`. They replace the file's values. A decision holds the file's columns, in its order.

    Parameters
    ----------
    path : str or path
        A file that ends in ``.mps`` or ``.lp``, which HiGHS reads.
    rhs : sequence of str
        The names of the rows whose right-hand side varies.
    costs : sequence of str
        The names of the columns whose coefficient in the objective varies.
    known : sequence of str, optional
        Those of `rhs` and `costs` that are known when deciding. They move to the end of a row.
    recourse : sequence of str, optional
        The columns that are chosen once the parameters are known; see `from_cvxpy`.
    violation_price : float, optional
        The cost of one unit of violation; see `Problem`.

    Returns
    -------
    StagedProblem
        A `CvxpyProblem` that knows its `recourse`.

    Raises
    ------
    ValueError
        For a file that can't be read, or a name that it does not hold; near matches are listed.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "mix.lp")
    >>> _ = path.write_text("min\\n 2 a + 3 b\\nst\\n need: a + b >= 1\\nbounds\\n a <= 4\\nend")
    >>> from_mps(path, rhs=["need"]).solve([[6.0]]).x
    array([[4., 2.]])
    """
    import highspy

    read = _read(Path(path))
    lp, maximize = read.lp_, read.lp_.sense_ == highspy.ObjSense.kMaximize
    names, row_names = lp.col_names_, lp.row_names_
    varying, priced = _find(rhs, row_names, "rhs", "row"), _find(costs, names, "costs", "column")
    listed = [row_names[row] for row in varying]
    taken = set(listed)
    listed += [f"cost of {names[j]}" if names[j] in taken else names[j] for j in priced]
    last = _find(known, listed, "known", "entry of rhs or costs")
    order = np.concatenate([np.setdiff1d(np.arange(len(listed)), last), last])
    require_sizes(len(names), len(listed), lp.num_row_)
    if recourse is not None:
        recourse = [names[column] for column in _find(recourse, names, "recourse", "column")]

    tape = Tape(len(names), len(listed))
    sides, prices = np.split(tape.parameters.start + np.argsort(order), [len(varying)])
    cost, convex = _objective(read, tape, priced, prices, -1.0 if maximize else 1.0)
    lower, upper = np.array(lp.col_lower_), np.array(lp.col_upper_)
    rows = _constraints(lp, tape, varying, sides)
    model = Model(tape, cost, *rows, lower, upper, _integrality(lp))
    return checked_problem(
        model.simplified(),
        Layout(dict.fromkeys(names, ())),
        Layout({listed[index]: () for index in order}),
        convex=convex,
        n_known=len(last),
        maximize=maximize,
        violation_price=violation_price,
        parameter_bounds=(np.full(len(listed), -np.inf), np.full(len(listed), np.inf)),
        recourse=recourse,
    )


def _read(path: Path) -> Any:
    import highspy

    opener: Any = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
        text = file.read()
    highs = highspy.Highs()
    highs.setOptionValue("log_to_console", False)
    # By default HiGHS drops coefficients that are merely in small units, and refuses large ones.
    highs.setOptionValue("small_matrix_value", 1e-12)
    highs.setOptionValue("large_matrix_value", np.inf)
    with tempfile.TemporaryDirectory() as folder:
        # HiGHS reads a byte-order mark as part of the first keyword.
        plain = Path(folder, path.name.removesuffix(".gz"))
        plain.write_text(text, encoding="utf-8", errors="surrogateescape")
        highs.setOptionValue("log_file", str(log := Path(folder, "highs.log")))
        status = highs.readModel(str(plain))
        highs.setOptionValue("log_file", "")
        lines = log.read_text(errors="replace").replace(str(plain), path.name).splitlines()
    lines = [line for line in lines if line.startswith(("ERROR", "WARNING"))]
    faults = " ".join(line for line in lines if not HARMLESS.search(line))
    if status == highspy.HighsStatus.kError or not highs.getNumCol():
        raise ValueError(
            f"HiGHS can't read a model from {path.name}. It reads MPS and LP text, named .mps or "
            f".lp, with linear constraints. {faults}"
        )
    if faults:
        warnings.warn(f"HiGHS says of {path.name}: {faults}", stacklevel=3)
    if MAXIMIZE.search(text):
        highs.changeObjectiveSense(highspy.ObjSense.kMaximize)
    return highs.getModel()


def _find(wanted: Sequence[str], names: Sequence[str], argument: str, kind: str) -> np.ndarray:
    """The position of each wanted name."""
    positions, found = {name: index for index, name in enumerate(names)}, {}
    for name in [wanted] if isinstance(wanted, str) else wanted:
        if name not in positions:
            text = str(name).lower()
            near = [other for other in positions if text in other.lower()][:5]
            near = near or difflib.get_close_matches(str(name), list(positions), 5, 0.4)
            hint = f"Near matches: {near}" if near else f"The first are {list(positions)[:5]}"
            raise ValueError(f"{argument} lists {name!r}, but no {kind} has that name. {hint}.")
        if name in found:
            raise ValueError(f"{argument} lists {name!r} twice.")
        found[name] = positions[name]
    return np.array(list(found.values()), int)


def _objective(
    read: Any, tape: Tape, priced: np.ndarray, prices: np.ndarray, sign: float
) -> tuple[Form, bool]:
    """The cost to minimize, and whether it is convex."""
    n, hessian = tape.n_variables, read.hessian_
    fixed, x = np.array(read.lp_.col_cost_), tape.select(1 + np.arange(n))
    fixed[priced] = 0.0
    terms = [tape.constant(read.lp_.offset_), Form(fixed[None]) @ x]
    terms.append(tape.apply("product", tape.select(prices), x[priced]))
    weights = np.zeros(1)
    if hessian.dim_:
        triangle = sparse.csc_array((hessian.value_, hessian.index_, hessian.start_), shape=(n, n))
        weights, factor = factorize(Form(triangle + sparse.tril(triangle, -1).T) / 2)
        terms.append(Form(weights[None]) @ tape.apply("square", factor @ x))
    rows = tape.stack(terms)
    return Form(np.full((1, rows.shape[0]), sign)) @ rows, bool((sign * weights >= 0).all())


def _constraints(lp: Any, tape: Tape, varying: np.ndarray, sides: np.ndarray) -> tuple[Form, Form]:
    """The inequalities and the equalities, with the columns `sides` as the varying right sides."""
    entries, shape = lp.a_matrix_, (lp.num_row_, lp.num_col_)
    matrix = sparse.csc_array((entries.value_, entries.index_, entries.start_), shape=shape)
    lower, upper = np.array(lp.row_lower_), np.array(lp.row_upper_)
    equal, has_lower, has_upper = lower == upper, np.isfinite(lower), np.isfinite(upper)
    for row in varying[(~equal & (has_lower == has_upper))[varying]]:
        raise ValueError(
            f"The row {lp.row_names_[row]!r} lies between {lower[row]:g} and {upper[row]:g}, so it "
            "has no single right-hand side. Write the side that varies as a row of its own."
        )
    lower[varying] = upper[varying] = 0.0
    rows = Form(
        matrix @ tape.select(1 + np.arange(lp.num_col_))
        - selection(varying, lp.num_row_).T @ tape.select(sides)
    )
    below, above = has_upper & ~equal, has_lower & ~equal
    limits = [rows[below] - tape.constant(upper[below]), tape.constant(lower[above]) - rows[above]]
    return tape.stack(limits), rows[equal] - tape.constant(upper[equal])


def _integrality(lp: Any) -> np.ndarray:
    import highspy

    kinds = highspy.HighsVarType
    for column, kind in enumerate(lp.integrality_):
        if kind in (kinds.kSemiContinuous, kinds.kSemiInteger):
            raise ValueError(
                f"The column {lp.col_names_[column]!r} is semi-continuous, which is not supported. "
                "Write it with a binary variable."
            )
    return np.array(
        [kind != kinds.kContinuous for kind in lp.integrality_] or [False] * lp.num_col_
    )
