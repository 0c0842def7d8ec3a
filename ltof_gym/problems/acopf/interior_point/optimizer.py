"""Solving rows with the compiled interior-point method, and telling which have no solution."""

from typing import Any, NamedTuple

import numpy as np

from ltof_gym.problems.acopf import newton
from ltof_gym.problems.acopf.block_lu import indices
from ltof_gym.problems.acopf.interior_point import block_ldl, iteration, kkt
from ltof_gym.problems.acopf.interior_point.data import (
    Instances,
    Iterates,
    Settings,
    Terms,
    repeated,
    take,
)
from ltof_gym.problems.acopf.newton import Circuit
from ltof_gym.problems.acopf.power_flow import weakest_branch
from ltof_gym.problems.acopf.program import OPFProgram

#: The duality gap of an exact solution, as a share of the cost.
EXACT = 1e-9
MAX_ITERATIONS = 100
#: The most mismatch in a solution, in p.u. Loads can't be served if the least is above it.
FEASIBILITY = 2e-5
#: The duality gap at a start, in units of the whole load's cost: from another optimum, from none.
WARM, COLD = 1e-2, 1.0
#: The imbalance, as a share of the whole load, at which its price is a typical marginal cost.
ELASTICITY = 1e-2


class Optima(NamedTuple):
    """The result for each row."""

    points: Iterates
    solved: np.ndarray
    infeasible: np.ndarray  #: a row that is neither this nor solved is undecided
    iterations: np.ndarray


class InteriorPoint:
    """The interior-point method on one program.

    `softness` says how far each of the formulation's limits yields to one unit of its multiplier.
    """

    def __init__(self, program: OPFProgram, circuit: Circuit, softness: Any = 0.0) -> None:
        self.program, self._circuit, form = program, circuit, program.form
        scale = np.full(program.size, program.power_unit / len(program.gain) * 10)
        scale[: form.n_slots] = scale[form.first_spread : form.first_output] = 0.3
        rating = form.grid.branches.rating.repeat(2)
        scale[form.first_flow : form.first_spread] = np.nan_to_num(rating)
        softness = program.by_limit(softness * program.price_unit)
        self._terms = Terms(
            circuit.admittance, indices(program.priced), program.cost, softness, scale
        )
        self._structure = _structure(program, circuit)
        # Behind a weak branch, a mismatch moves the voltage by more than itself.
        feasibility = FEASIBILITY * min(1.0, weakest_branch(circuit))
        self._feasibility = max(feasibility, 10 * circuit.tolerance)
        self._spare: list[tuple[Any, ...]] = []

    def solve(
        self,
        instances: Instances,
        start: Iterates,
        start_gap: float = WARM,
        tolerance: float = EXACT,
        max_iterations: int = MAX_ITERATIONS,
    ) -> Optima:
        """Solve from `start`, failing that from a flat one, and then from the least imbalance.

        A row is infeasible if that imbalance is not zero, and its point is then the one found.
        """
        count, load, flat = (
            len(instances.schedule),
            self.program.power_unit,
            self.program.flat_start,
        )
        stop = tolerance, 1e-3 * tolerance * load, self._feasibility, max_iterations
        warm, cold = (Settings(*stop, gap * load, 0.0) for gap in (start_gap, COLD))
        points = repeated(start, count)
        solved, iterations = self._run(warm, instances, points)
        infeasible = np.zeros(count, bool)

        def attempt(settings: Settings, rows: np.ndarray, start: Iterates) -> np.ndarray:
            moved = repeated(start, len(rows))
            converged, spent = self._run(settings, take(instances, rows), moved)
            iterations[rows] += spent
            for whole, part in zip(points, moved, strict=True):
                whole[rows] = part
            return converged

        if start is not flat and len(rows := np.flatnonzero(~solved)):
            solved[rows] = attempt(cold, rows, flat)
        if len(rows := np.flatnonzero(~solved)):
            elasticity = ELASTICITY * load
            stop = 0.1, self._feasibility**2 / (20 * elasticity), self._feasibility, max_iterations
            unpriced = Iterates(take(start, rows).values, 0 * flat.prices, flat.duals)
            converged = attempt(Settings(*stop, WARM * load, elasticity), rows, unpriced)
            imbalance = elasticity * np.linalg.norm(points.prices[rows], axis=1)
            infeasible[rows] = converged & (imbalance > self._feasibility)
        if len(rows := np.flatnonzero(~solved & ~infeasible)):
            solved[rows] = attempt(cold, rows, flat._replace(values=points.values[rows]))
        return Optima(points, solved, infeasible, iterations)

    def _run(
        self, settings: Settings, instances: Instances, points: Iterates
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move `points` in one attempt, and return which rows converged and their iterations."""
        try:
            memory = self._spare.pop()
        except IndexError:
            work = newton.make_work(self._circuit)._replace(quantities=np.zeros(self.program.size))
            memory = work, kkt.make_system(self._structure), iteration.make_memory(self._terms)
        count = len(points.values)
        iterations, converged = np.zeros(count, np.int64), np.zeros(count, bool)
        statics = self._structure, self._terms, settings
        iteration.minimize_rows(*statics, instances, points, iterations, converged, *memory)
        self._spare.append(memory)
        return converged, iterations


def _structure(program: OPFProgram, circuit: Circuit) -> kkt.Structure:
    grid = program.form.grid
    size, ends = len(grid.nodes), grid.branches.ends
    block = block_ldl.symmetric_blocks(circuit.block[::2], size)
    low_end = 2 * np.arange(len(ends)) + (ends[:, 0] > ends[:, 1])
    branches = np.column_stack([low_end, np.sort(ends, axis=1), block[: len(ends)]])
    tied = dict(zip(map(tuple, np.sort(grid.links, axis=1).tolist()), block.tolist(), strict=True))
    low, high = np.sort(program.slots, axis=1).T
    ties = [
        tied.get(pair, pair[0])
        for pair in zip((low // 2).tolist(), (high // 2).tolist(), strict=True)
    ]
    injections = np.column_stack([program.slots, ties, 10 + 4 * (low % 2) + high % 2])
    pattern = block_ldl.symmetric_pattern(circuit.pattern)
    arrays = circuit.node, circuit.shunt, indices(branches), indices(injections), program.gain
    return kkt.Structure(pattern, *arrays)
