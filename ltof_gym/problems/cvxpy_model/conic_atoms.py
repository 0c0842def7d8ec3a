"""The cones that tie the results of a convex model's nodes to their arguments, from cvxpy.

Arguments and results are variables of their own here, so cvxpy compiles once, knows nothing of
parameters or units, and the user's problem need not be DPP.
"""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from ltof_gym.problems.cvxpy_model.operations import OPERATIONS
from ltof_gym.solvers.instance import Cone


class Atom(NamedTuple):
    """`size` results of an operation, each reading `widths` entries of its arguments.

    The operation may also be "copy", or "sum_squares".
    """

    operation: str
    settings: tuple[float, ...]
    size: int
    widths: tuple[int, ...]


class ConicForm(NamedTuple):
    """``offset - matrix @ w`` is zero in `n_zero` rows, then non-negative, then in `cones`.

    ``w`` holds the arguments of all atoms, then all results, then auxiliary variables.
    """

    matrix: sparse.csr_array
    offset: np.ndarray
    n_zero: int
    n_linear: int
    cones: list[Cone]


def conic_form(atoms: list[Atom]) -> ConicForm:
    """The epigraph of each convex atom, and the hypograph of each concave one."""
    if not atoms:
        return ConicForm(sparse.csr_array((0, 0)), np.zeros(0), 0, 0, [])
    counts = [atom.size * width for atom in atoms for width in atom.widths]
    ends = np.cumsum([*counts, *(atom.size for atom in atoms)])
    w = cp.Variable(ends[-1])
    parts = [w[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    arguments = iter(parts)
    constraints = [
        _relation(atom, [next(arguments) for _ in atom.widths], results)
        for atom, results in zip(atoms, parts[len(counts) :], strict=True)
    ]
    # Rising costs show where cvxpy has put each entry of w.
    problem = cp.Problem(cp.Minimize(np.arange(1.0, w.size + 1) @ w), constraints)
    data = problem.get_problem_data(cp.CLARABEL)[0]
    order, dims = np.roll(np.argsort(data["c"], kind="stable"), w.size), data["dims"]
    cones = [Cone("second_order", int(size)) for size in dims.soc]
    cones += [Cone("exponential", 3)] * dims.exp
    cones += [Cone("power", 3, (alpha, 1 - alpha)) for alpha in dims.p3d]
    cones += [Cone("power", len(alphas) + 1, tuple(alphas)) for alphas in getattr(dims, "pnd", ())]
    matrix = sparse.csr_array(sparse.csc_array(data["A"])[:, order])
    return ConicForm(matrix, data["b"], dims.zero, dims.zero + dims.nonneg, cones)


def _relation(atom: Atom, arguments: list[Any], results: Any) -> Any:
    if atom.operation == "copy":
        return results == arguments[0]
    if atom.operation == "sum_squares":
        rows = arguments[0].reshape((atom.size, -1), order="C")
        return cp.hstack([cp.sum_squares(rows[index]) for index in range(atom.size)]) <= results
    operation = OPERATIONS[atom.operation]
    assert operation.atom is not None, "a DCP model holds convex atoms only"
    if operation.reduces:
        arguments = [argument.reshape((atom.size, -1), order="C") for argument in arguments]
    return operation.curvature * (operation.atom(cp, *arguments, *atom.settings) - results) <= 0
