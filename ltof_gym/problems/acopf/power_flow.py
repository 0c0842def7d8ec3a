"""The power flow of many rows, on NumPy arrays, with its reverse-mode derivative."""

import numba
import numpy as np

from ltof_gym._core.compiled import lean_compiled
from ltof_gym.problems.acopf import block_lu, newton
from ltof_gym.problems.acopf.block_lu import indices
from ltof_gym.problems.acopf.formulation import Formulation
from ltof_gym.problems.acopf.newton import Circuit, Work


def make_circuit(formulation: Formulation, start: np.ndarray) -> Circuit:
    """The arrays of the compiled kernels. The nodes must be in elimination order."""
    grid = formulation.grid
    pattern, block = block_lu.analyze(grid.branches.ends, len(grid.nodes))
    node = grid.branches.ends.ravel()
    # Rounding in stiff branches sets a floor under the mismatch.
    tolerance = max(1e-8, 2e-15 * abs(grid.branches.admittance).sum())
    # Copies, because read-only arrays would be another type, to be compiled anew.
    return Circuit(
        pattern,
        indices(node),
        block,
        grid.branches.admittance.reshape(-1, 4).copy(),
        grid.nodes.shunt.flatten(),
        indices(np.cumsum([0, *np.bincount(node, minlength=len(grid.nodes))])),
        indices(np.argsort(node, kind="stable")),
        formulation.held.copy(),
        indices(formulation.slot),
        formulation.n_powers,
        formulation.load_slot.astype(np.int64),
        grid.base_mva,
        formulation.schedule.copy(),
        start.copy(),
        float(tolerance),
    )


def writable(rows: np.ndarray) -> np.ndarray:
    """`rows` in the one array type that the kernels are compiled for."""
    return np.require(rows, np.float64, ("C", "W"))


def solve(
    circuit: Circuit, x: np.ndarray, loads: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `wanted` quantities of each row, and whether it converged; they are 0 where not."""
    values, converged = np.zeros((len(x), len(wanted))), np.zeros(len(x), bool)
    work = newton.make_work(circuit)
    _solve(circuit, work, writable(x), writable(loads), indices(wanted), values, converged)
    return values, converged


def gradients(
    circuit: Circuit,
    x: np.ndarray,
    loads: np.ndarray,
    states: np.ndarray,
    wanted: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The slopes of each row's weighted sum of `wanted`, by `x` and by `loads`.

    `states` holds the solved states, or any from which the power flow converges.
    """
    by_x, by_schedule = np.zeros(x.shape), np.zeros((len(x), len(circuit.held) + 1))
    x, loads, states, weights = map(writable, (x, loads, states, weights))
    work, seeds = newton.make_work(circuit), np.zeros((2 * len(circuit.held), 1))
    _gradients(circuit, work, x, loads, states, indices(wanted), weights, seeds, by_x, by_schedule)
    return by_x, by_schedule[:, circuit.load_slot] / -circuit.base_mva


@lean_compiled
def _solve(
    c: Circuit,
    w: Work,
    x: np.ndarray,
    loads: np.ndarray,
    wanted: np.ndarray,
    values: np.ndarray,
    converged: np.ndarray,
) -> None:
    for row in range(len(x)):
        newton.restart(c, w)
        converged[row] = newton.run(c, w, x[row], loads[row], False)
        if converged[row]:
            for k in range(len(wanted)):
                values[row, k] = w.quantities[wanted[k]]


@lean_compiled
def _gradients(
    c: Circuit,
    w: Work,
    x: np.ndarray,
    loads: np.ndarray,
    states: np.ndarray,
    wanted: np.ndarray,
    weights: np.ndarray,
    seeds: np.ndarray,
    by_x: np.ndarray,
    by_schedule: np.ndarray,
) -> None:
    slots = len(c.held)
    for row in range(len(x)):
        for slot in range(slots):
            w.quantities[slot] = states[row, slot]
            seeds[slot, 0] = seeds[slots + slot, 0] = 0.0
        if not newton.run(c, w, x[row], loads[row], False):
            continue
        newton.linearize(c, w)
        for k in range(len(wanted)):
            if weights[row, k] != 0:
                newton.seed(c, w, numba.int64(wanted[k]), weights[row, k], seeds, 0)
        newton.pull_back(c, w, seeds, by_x[row : row + 1])
        for slot in range(slots):
            by_schedule[row, slot] = seeds[slots + slot, 0]
