"""The fitted SQP: the compiled iteration, and what it learned from a few optima."""

from functools import cached_property
from typing import Any

import numpy as np

from estimators.feasibility.power_flow.repairer import Repairer, Sample, Stopping
from estimators.feasibility.power_flow.sqp import iteration
from estimators.feasibility.power_flow.sqp.hessian import inverse_hessian
from estimators.feasibility.power_flow.sqp.subproblem import Subproblem, make_scratch
from ltof_gym.problems import ACOPF
from ltof_gym.problems.acopf import newton
from ltof_gym.problems.acopf.block_lu import indices
from ltof_gym.problems.acopf.power_flow import weakest_branch, writable

#: With more set-points, the dense subproblem is slower than the sparse interior-point method.
MAX_SET_POINTS = 100
#: A limit that came this many of its deviations close to binding is always watched.
OFTEN_NEAR = 0.2


def suits_sqp(problem: ACOPF) -> bool:
    """Whether one Hessian serves every row: a small, fixed grid with smooth costs of power."""
    costs = problem.case.costs
    is_smooth = not costs.jumps.any() and costs.is_flat[1::2].all()
    is_plain = not problem.vary and not len(problem.case.ties)
    is_plain &= bool((problem.lower < problem.upper).all())
    return bool(is_plain and is_smooth and problem.n_variables <= MAX_SET_POINTS)


class SQPRepairer(Repairer):
    """Sequential quadratic programming over the set-points."""

    name, sample_rows = "SQP", 24

    def __init__(self, problem: ACOPF, sample: Sample, softness: Any = 0.0) -> None:
        self.problem, self.softness = problem, softness
        self.optima, self.totals = sample.x, self.total_loads(sample.params)
        cost, inequalities, _ = problem.evaluate(sample.x, sample.params)
        limits, near = inequalities[:, :-1], problem.tolerance
        self.typical_cost = float(np.abs(cost).mean()) or 1.0
        bounds = 1.0 * (sample.x > problem.upper - near) - (sample.x < problem.lower + near)
        side = np.hstack([bounds, limits > -near]).mean(0)
        self.usual_side = np.sign(side) * (abs(side) > 0.5)
        self.always_watched = limits.max(0) > -OFTEN_NEAR * limits.std(0) - 1e-3
        self.inverse_hessian = inverse_hessian(problem, sample, abs(side), self.typical_cost)
        # Kept, so that a loaded model needs no solve to find it again.
        self.state = problem.grid_model.typical.values[0, : problem.grid_model.form.n_slots]

    def repair(
        self, x: np.ndarray | None, params: np.ndarray, stopping: Stopping
    ) -> tuple[np.ndarray, np.ndarray]:
        circuit, model, guesses, spare = self._compiled
        x = self.optima[self.most_similar(params)] if x is None else x
        if x.shape != (len(params), len(model.lower)) or params.shape[1] != len(circuit.load_slot):
            raise ValueError(f"Set-points {x.shape} and loads {params.shape} don't fit this grid.")
        try:
            memory = spare.pop()
        except IndexError:
            memory = (newton.make_work(circuit), *make_scratch(circuit, model))
        x, verdicts = np.array(x, float, order="C"), np.empty(len(x), np.int8)
        tolerance, max_steps, minimize_cost = stopping
        settings = float(tolerance * self.typical_cost), int(max_steps), bool(minimize_cost)
        arguments: tuple[Any, ...] = *guesses, *settings, x, writable(params), verdicts
        work, scratch, qp = memory
        iteration.repair_rows(circuit, model, work, scratch, qp, *arguments)
        spare.append(memory)
        return x, verdicts

    @cached_property
    def _compiled(self) -> tuple[newton.Circuit, Subproblem, tuple[Any, Any], list[Any]]:
        """The kernels' arrays, and a pool of working memories, one for each call under way."""
        problem, form = self.problem, self.problem.grid_model.form
        whole = problem.grid_model.circuit
        circuit = whole._replace(
            slot=indices(np.append(form.output_slot[form.decided], form.regulated)),
            n_powers=len(form.decided),
            schedule=whole.schedule
            + np.bincount(form.output_slot, form.output_map[2], form.n_slots),
            start=self.state.copy(),
            # Enough to know each limit to a small part of the tolerance, behind weak branches too.
            tolerance=max(whole.tolerance, problem.tolerance * weakest_branch(whole) / 20),
        )
        slack = 2 * np.flatnonzero(form.modelled.is_slack)
        model = Subproblem(
            writable(problem.lower),
            writable(problem.upper),
            writable(self.inverse_hessian),
            form.limited.astype(np.int64),
            writable(form.sign),
            writable(problem.scenario(problem.nominal_parameters[None]).bounds[0]),
            self.softness + np.zeros(len(form.limited)),
            self.always_watched.copy(),
            (form.n_slots + form.output_slot[slack]).astype(np.int64),
            form.grid.costs.polynomial[np.append(form.decided[form.decided % 2 == 0], slack)],
            problem.tolerance / 2,
        )
        return circuit, model, (writable(self.optima.mean(0)), writable(self.usual_side)), []
