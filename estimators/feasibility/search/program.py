"""Linear constraints and piecewise-linear costs, laid out as one parametric program."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from scipy import sparse

from estimators.feasibility.search.pieces import Pieces
from estimators.feasibility.search.rows import Rows
from ltof_gym.solvers.equilibration import largest_terms
from ltof_gym.solvers.native.parametric import ParametricProgram
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.structure import QuadraticCost, as_sparse


def lay_out(
    region: Polyhedron, cost: QuadraticCost, pieces: Sequence[Pieces], tolerance: float
) -> ParametricProgram:
    """The program that minimizes `cost` plus `pieces` over `region`, whose rows are `Rows`.

    Each of the pieces' rows adds one constraint, and one variable for each segment between
    breakpoints: ``row @ x - sum(segments) <= first breakpoint``.
    """
    own = cast(list[Rows], [region.equalities, region.inequalities])
    rows = Rows.stack([*own, *(part.rows for part in pieces)])
    (m, n), width, first = rows.matrix.shape, rows.slope.shape[1], region.n_rows
    counts = np.array([part.shape.shape[1] for part in pieces for _ in part.shape], int)
    owners, features = np.repeat(np.arange(m - first), counts), width + m - first

    def joined(parts: Any) -> np.ndarray:
        return np.concatenate([[], *map(np.ravel, parts)])

    def block(constant: np.ndarray, weights: Any = (), at: Any = (), of: Any = ()) -> tuple:
        places = np.asarray(at, int), np.asarray(of, int)
        return constant, sparse.csr_array((weights, places), (len(constant), features))

    base, growth, least = (
        joined(np.broadcast_to(getattr(part, name), len(part.rows)) for part in pieces)
        for name in ("base", "growth", "least")
    )
    level, sides, linear = rows.slope[first:].tocoo(), rows.slope.tocoo(), as_sparse(cost.slope)
    spreads = base + growth * rows.offset[first:]
    spreads = np.where(np.diff(rows.slope[first:].indptr) * growth, spreads, spreads.clip(least))

    first_slopes = np.append(np.zeros(first), joined(part.slopes[:, 0] for part in pieces))
    steps = joined(part.slopes[:, 1:] - part.slopes[:, :1] for part in pieces)
    row, column, parameter, weight = rows.products()
    prices = block(np.append(cost.offset, steps), linear.data, *linear.tocoo().coords)
    offset = np.pad(first_slopes @ rows.matrix, (0, len(owners)))
    penalties = block(offset, first_slopes[row] * weight, column, parameter)

    columns, equal = n + len(owners), sides.row < len(region.equalities)
    floor = np.where(np.arange(m) < len(region.equalities), rows.offset, -np.inf)
    widths = joined(np.diff(part.shape, append=np.inf) for part in pieces)
    last = np.isinf(widths)
    upper = block(
        np.concatenate([region.upper, np.where(last, np.inf, 0.0), rows.offset]),
        joined([widths[~last], joined(part.shape[:, 0] for part in pieces), sides.data]),
        joined([n + np.flatnonzero(~last), columns + np.arange(first, m), columns + sides.row]),
        joined([width + owners[~last], np.arange(width, features), sides.col]),
    )
    lower = np.concatenate([region.lower, np.zeros(len(owners)), floor])

    fixed = rows.matrix.tocoo()
    keys = np.concatenate([fixed.row, first + owners, row]).astype(np.int64) * columns
    keys += np.concatenate([fixed.col, np.arange(n, columns), column])
    keys, places = np.unique(keys, return_inverse=True)
    values = joined([fixed.data, -np.ones(len(owners)), np.zeros(len(row))])
    entries = np.bincount(places, values, len(keys))

    constants, slopes = zip(
        block(np.zeros(width)),
        block(spreads, growth[level.row] * level.data, *level.coords),
        (prices[0] + penalties[0], prices[1] + penalties[1]),
        prices,
        block(lower, sides.data[equal], columns + sides.row[equal], sides.col[equal]),
        upper,
        block(entries, weight, places[len(places) - len(row) :], parameter),
        strict=True,
    )
    hessian = cost.sparse_hessian.copy()
    hessian.resize(columns, columns)
    return ParametricProgram(
        sparse.csr_array((np.ones(len(keys)), np.divmod(keys, columns)), (m, columns)),
        np.pad(region.integrality, (0, len(owners))),
        np.concatenate(constants),
        as_sparse(sparse.vstack(slopes)),
        least,
        hessian if hessian.nnz else None,
        np.ones(columns + m),
        first,
        tolerance / 2,
    )


def balanced(
    program: ParametricProgram, sizes: np.ndarray, typical: np.ndarray
) -> ParametricProgram:
    """`program` with continuous variables counted in their usual `sizes`, and rows of length 1."""
    matrix, n = abs(program.matrix(program.at(typical))), len(sizes)
    segments = _row_sizes(matrix[:, :n], sizes) @ matrix[:, n:]
    sizes = np.where(program.integer, 1.0, np.append(sizes, segments))
    return program.scaled(np.append(sizes, _row_sizes(matrix, sizes)))


def _row_sizes(matrix: Any, sizes: np.ndarray) -> np.ndarray:
    """Each row's largest term, or 1 for a row of zeros."""
    largest = largest_terms(as_sparse(matrix), sizes)
    return np.where(largest > 0, largest, 1.0)
