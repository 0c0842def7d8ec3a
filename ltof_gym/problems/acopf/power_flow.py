"""The power flow of many rows, on NumPy arrays, with its reverse-mode derivative."""

from typing import NamedTuple

import numba
import numpy as np

from ltof_gym._core.compiled import lean_compiled
from ltof_gym.problems.acopf import block_lu, newton
from ltof_gym.problems.acopf.block_lu import indices
from ltof_gym.problems.acopf.formulation import Formulation
from ltof_gym.problems.acopf.newton import Circuit, Work


class FlowInputs(NamedTuple):
    """The inputs of each power flow. An array that has a single row serves all."""

    x: np.ndarray  #: the scheduled outputs, then the regulated voltages
    loads: np.ndarray
    closed: np.ndarray
    held: np.ndarray
    start: np.ndarray


def make_circuit(form: Formulation) -> Circuit:
    """The arrays of the compiled kernels, with a start still to be set.

    The nodes must be in elimination order.
    """
    grid, live = form.grid, form.modelled.energized[0].repeat(2)
    pattern, block = block_lu.analyze(grid.links, len(grid.nodes))
    node = grid.branches.ends.ravel()
    admittance = np.where(form.modelled.closed[0, :, None, None], grid.branches.admittance, 0.0)
    # Between buses that share a node, the mutual admittance acts on the near voltage.
    loops = np.equal(*grid.branches.ends.T)
    admittance[loops, :, :2] += admittance[loops, :, 2:]
    admittance[loops, :, 2:] = 0.0
    return Circuit(
        pattern,
        indices(node),
        block,
        writable(admittance.reshape(-1, 4)),
        np.where(live, grid.nodes.shunt.ravel(), 0.0),
        indices(np.cumsum([0, *np.bincount(node, minlength=len(grid.nodes))])),
        indices(np.argsort(node, kind="stable")),
        form.held(form.topology.nominal)[0],
        indices(np.append(form.output_slot, form.regulated)),
        len(form.output_slot),
        indices(form.load_slot),
        grid.base_mva,
        np.where(live, -grid.nodes.demand.ravel(), 0.0),
        np.zeros(form.n_slots),
        # Rounding in stiff branches sets a floor under the mismatch.
        max(1e-8, 2e-15 * float(abs(admittance).sum())),
    )


def weakest_branch(circuit: Circuit) -> float:
    """The least series admittance, in p.u."""
    sizes = np.hypot(*circuit.admittance[:, 2:].T)
    return float(sizes.min(initial=1.0, where=sizes > 0))


def writable(rows: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """`rows` in the one array type that the kernels are compiled for."""
    rows = np.ascontiguousarray(rows, dtype)
    return rows if rows.flags.writeable else rows.copy()


def solve(circuit: Circuit, rows: FlowInputs, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `wanted` quantities of each row, and whether it converged; they are 0 where not."""
    values = np.zeros((len(rows.x), len(wanted)))
    return values, _run(circuit, rows, wanted, values, np.zeros((0, 0)), np.zeros((0, 0)))


def gradients(
    circuit: Circuit, rows: FlowInputs, wanted: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The slopes of each row's weighted sum of `wanted`, by `rows.x` and by `rows.loads`."""
    by_x, by_schedule = np.zeros(rows.x.shape), np.zeros((len(rows.x), len(circuit.held)))
    _run(circuit, rows, wanted, writable(weights), by_x, by_schedule)
    return by_x, by_schedule[:, circuit.load_slot] / -circuit.base_mva


def _run(circuit: Circuit, rows: FlowInputs, wanted: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
    own = circuit._replace(admittance=np.empty_like(circuit.admittance), held=circuit.held.copy())
    rows = FlowInputs(*map(writable, rows, (float, float, bool, bool, float), strict=True))
    converged, seeds = np.zeros(len(rows.x), bool), np.empty((2 * len(circuit.held), 1))
    work = newton.make_work(circuit)
    _solve_rows(own, circuit.admittance, work, rows, indices(wanted), converged, seeds, *arrays)
    return converged


@lean_compiled
def _solve_rows(
    c: Circuit,
    admittance: np.ndarray,
    w: Work,
    rows: FlowInputs,
    wanted: np.ndarray,
    converged: np.ndarray,
    seeds: np.ndarray,
    values: np.ndarray,
    by_x: np.ndarray,
    by_schedule: np.ndarray,
) -> None:
    """Fill in `values` or, if `by_x` has rows, take them as weights and fill in the slopes."""
    slots = len(c.held)
    for row in range(len(rows.x)):
        if row < len(rows.closed):
            newton.switch(admittance, rows.closed[row], c.admittance)
        held, start = rows.held[row % len(rows.held)], rows.start[row % len(rows.start)]
        for slot in range(slots):
            c.held[slot], w.quantities[slot] = held[slot], start[slot]
        converged[row] = newton.run(c, w, rows.x[row], rows.loads[row], False)
        if converged[row] and not len(by_x):
            for k in range(len(wanted)):
                values[row, k] = w.quantities[wanted[k]]
        elif converged[row]:
            newton.linearize(c, w)
            for slot in range(2 * slots):
                seeds[slot, 0] = 0.0
            for k in range(len(wanted)):
                if values[row, k] != 0:
                    newton.seed(c, w, numba.int64(wanted[k]), values[row, k], seeds, 0)
            newton.pull_back(c, w, seeds, by_x[row : row + 1])
            for slot in range(slots):
                by_schedule[row, slot] = seeds[slots + slot, 0]
