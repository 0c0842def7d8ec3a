"""The repair of large grids and of those that vary: an interior-point method, warm-started."""

import copy
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from estimators.feasibility.power_flow.repairer import (
    MOVED,
    UNCHANGED,
    UNSERVABLE,
    VIOLATED,
    Repairer,
    Sample,
    Stopping,
    softened,
)
from ltof_gym.problems import ACOPF
from ltof_gym.problems.acopf.interior_point.data import Iterates
from ltof_gym.problems.acopf.interior_point.optimizer import WARM, InteriorPoint

#: The optima that are averaged into one start.
GROUP_ROWS = 8
#: The duality gaps at the start among which `calibrated` chooses.
START_GAPS = (1e-4, 1e-3, 1e-2)
#: What stands for one SQP step: so many iterations, and this share of its tolerance as the gap.
ITERATIONS_A_STEP, GAP_SHARE = 4, 0.1


class InteriorPointRepairer(Repairer):
    """Solves each row from the mean primal and dual optimum of rows with a similar total load.

    In such a mean, a limit that binds in only some of them has both a slack and a multiplier, so
    the start is as far inside each limit as the rows leave it in doubt. Without a `sample`, every
    row starts from the grid's typical optimum.

    Attributes
    ----------
    start_gap : float
        The duality gap to which a start is raised.
    """

    name, sample_rows = "interior point", 64

    def __init__(self, problem: ACOPF, sample: Sample | None = None, softness: Any = 0.0) -> None:
        self.problem, self.softness, self.follows_network = problem, softness, False
        self.totals, self.starts, self.start_gap = np.zeros(1), [*problem.grid_model.typical], WARM
        if sample is not None:
            totals = self.total_loads(sample.params)
            groups = np.array_split(np.argsort(totals), max(1, len(totals) // GROUP_ROWS))
            means = [
                np.array([a[rows].mean(0) for rows in groups]) for a in (totals, *sample.points)
            ]
            self.totals, self.starts, self.start_gap = means[0], means[1:], START_GAPS[1]

    def repair(
        self, x: np.ndarray | None, params: np.ndarray, stopping: Stopping
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._repair(x, params, stopping)[:2]

    def calibrated(
        self, x: np.ndarray, params: np.ndarray, stopping: Stopping
    ) -> tuple[Self, dict[str, Any]]:
        """The start that needs the fewest iterations on these rows."""
        trials: dict[tuple[bool, float], tuple[float, Self]] = {}
        for choice in product((True, False), START_GAPS):
            other = copy.copy(self)
            other.follows_network, other.start_gap = choice
            _, verdicts, iterations = other._repair(
                x, params, stopping._replace(minimize_cost=True)
            )
            served = iterations[verdicts == MOVED]
            trials[choice] = float(served.mean()) if len(served) else np.inf, other
        findings = {
            f"iterations_{name}_network": min(trials[follows, gap][0] for gap in START_GAPS)
            for name, follows in (("with", True), ("without", False))
        }
        return min(trials.values(), key=lambda trial: trial[0])[1], findings

    def _repair(
        self, x: np.ndarray | None, params: np.ndarray, stopping: Stopping
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        parts = [
            self._repair_chunk(None if x is None else x[rows], params[rows], stopping)
            for rows in self.problem.grid_model.chunks(len(params))
        ]
        repaired, verdicts, iterations = map(np.concatenate, zip(*parts, strict=True))
        return repaired, verdicts, iterations

    def _repair_chunk(
        self, x: np.ndarray | None, params: np.ndarray, stopping: Stopping
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        problem, model = self.problem, self.problem.grid_model
        scenario, similar = problem.scenario(params), self.most_similar(params)
        start = Iterates(*(array[similar] for array in self.starts))
        optimizer, targets, gap = self._optimizer, None, self.start_gap
        if x is not None and not stopping.minimize_cost:
            optimizer, targets, gap = model.projector, x, WARM
            start = optimizer.program.flat_start._replace(
                values=np.zeros((len(x), optimizer.program.size))
            )
            start.values[:, : model.form.n_slots] = self.starts[0][similar, : model.form.n_slots]
        if x is not None and (self.follows_network or targets is not None):
            optimizer.program.write_set_points(x, start.values)
        instances = optimizer.program.instances(scenario, params, targets)
        limits = GAP_SHARE * stopping.tolerance, ITERATIONS_A_STEP * stopping.max_steps
        found = optimizer.solve(instances, start, gap, *limits)
        repaired = optimizer.program.set_points(found.points.values)
        np.copyto(repaired, model.typical_decision, where=np.isnan(repaired))
        # Only a power flow from the usual start shows what the set-points really do.
        excess = model.evaluate(repaired, params, scenario).inequalities
        np.copyto(excess[:, :-1], 0.0, where=self.softness > 0)
        is_kept = excess.max(1) <= problem.tolerance
        verdicts = np.where(found.solved & is_kept, MOVED, VIOLATED).astype(np.int8)
        verdicts[found.infeasible | scenario.islanded.any(1)] = UNSERVABLE
        if targets is not None:
            is_kept = model.evaluate(targets, params, scenario)[1].max(1) <= problem.tolerance / 2
            repaired[is_kept], verdicts[is_kept] = targets[is_kept], UNCHANGED
        return repaired, verdicts, found.iterations

    @cached_property
    def _optimizer(self) -> InteriorPoint:
        return softened(self.problem, self.softness)
