"""One grid's compiled parts, built when first used: its power flow and its optimizers."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ltof_gym import ops
from ltof_gym.problems.acopf import power_flow
from ltof_gym.problems.acopf.formulation import Formulation
from ltof_gym.problems.acopf.interior_point.data import Iterates
from ltof_gym.problems.acopf.interior_point.optimizer import COLD, InteriorPoint, Optima
from ltof_gym.problems.acopf.newton import Circuit
from ltof_gym.problems.acopf.program import OPFProgram
from ltof_gym.problems.acopf.scenario import Scenario
from ltof_gym.problems.statement import Evaluation

#: The share of the nominal loads at whose optimum solves start. A peak may be unservable.
TYPICAL_LEVEL = 0.9
#: The quantities that a chunk of rows may hold, so that it stays in the processor's cache.
CHUNK_VALUES = 2**16


class Flow(NamedTuple):
    """The power flow of each row."""

    values: ops.Array  #: the quantities that were asked for
    outputs: ops.Array  #: generators that share a node's reactive power each show all of it
    converged: ops.Array


class GridModel:
    """What problems that differ only in their margins have in common."""

    def __init__(self, form: Formulation) -> None:
        self.form = form

    def chunks(self, count: int) -> Iterator[slice]:
        """Slices that cover that many rows."""
        size = max(1, CHUNK_VALUES // self.form.first_output)
        return (slice(first, first + size) for first in range(0, count, size))

    def flow(self, x: ops.Array, params: ops.Array, scenario: Scenario, wanted: np.ndarray) -> Flow:
        """Run the power flow from one typical state, differentiably for tensors."""
        form, scheduled = self.form, scenario.scheduled(x)
        given = ops.concatenate([scheduled, x[:, len(form.decided) :]])
        loads, start = params[:, : len(form.load_slot)], self.typical.values[:, : form.n_slots]
        rows = power_flow.FlowInputs(given, loads, scenario.switching.closed, scenario.held, start)
        asked = np.concatenate([wanted, form.n_slots + form.output_slot])
        solve: Callable[..., tuple[ops.Array, ops.Array]] = power_flow.solve
        if ops.is_tensor(x):
            from ltof_gym.problems.acopf.autograd import solve
        values, converged = solve(self.circuit, rows, asked)
        outputs = scheduled + values[:, len(wanted) :] * ops.like(scenario.balancing, x)
        return Flow(values[:, : len(wanted)], outputs, converged)

    def evaluate(self, x: ops.Array, params: ops.Array, scenario: Scenario) -> Evaluation:
        """The cost, and the excess of each limit, then the load that is lost."""
        form = self.form
        flowing, outputs = self._limited
        flow = self.flow(x, params, scenario, flowing)
        values = ops.concatenate([flow.values, flow.outputs[:, outputs]])
        excess = values * ops.like(form.sign, x) - ops.like(scenario.bounds, x)
        islanded = scenario.islanded.sum(1)
        lost = ops.like(np.where(islanded > 0, islanded, -1.0) + np.zeros(len(x)), x)
        if not flow.converged.all():
            # The distance to a typical optimum gives training a way back from divergence.
            whole = ops.abs(params[:, : len(form.grid.buses)]).sum(-1) / form.grid.base_mva
            distance = ops.abs(x - ops.like(self.typical_decision, x)).sum(-1)
            lost = ops.where(flow.converged, lost, 1 + whole + distance)
            excess = ops.where(flow.converged[:, None], excess, -1.0)
        inequalities = ops.concatenate([excess, lost[:, None]])
        return Evaluation(scenario.cost(flow.outputs), inequalities, x[:, :0])

    @cached_property
    def _limited(self) -> tuple[np.ndarray, np.ndarray]:
        limited, first = self.form.limited, self.form.first_output
        return limited[limited < first], limited[limited >= first] - first

    @cached_property
    def circuit(self) -> Circuit:
        """The compiled power flow's arrays."""
        return power_flow.make_circuit(self.form)

    @cached_property
    def optimizer(self) -> InteriorPoint:
        """Minimizes the cost."""
        return InteriorPoint(OPFProgram(self.form), self.circuit)

    @cached_property
    def projector(self) -> InteriorPoint:
        """Minimizes the distance to given set-points."""
        return InteriorPoint(OPFProgram(self.form, projects=True), self.circuit)

    @cached_property
    def typical_solve(self) -> Optima:
        """The case's optimum at a typical load, or else at its own; it may have neither."""
        found = self.solve_at(TYPICAL_LEVEL, np.zeros(len(self.form.limited)))
        return found if found.solved[0] else self.solve_at(1.0, np.zeros(len(self.form.limited)))

    @property
    def typical(self) -> Iterates:
        """A typical optimum, or the flat start if there is none."""
        found = self.typical_solve
        return found.points if found.solved[0] else self.optimizer.program.flat_start

    @cached_property
    def typical_decision(self) -> np.ndarray:
        """The set-points of `typical`."""
        return self.optimizer.program.set_points(self.typical.values)[0]

    def solve_at(self, level: float, margins: np.ndarray) -> Optima:
        """Solve the case itself from a flat start, with its loads times `level`."""
        layout, program = self.form.parameters, self.optimizer.program
        params = layout.nominal[None].copy()
        params[:, layout.columns["loads"]] *= level
        instances = program.instances(Scenario(self.form, margins, params), params)
        return self.optimizer.solve(instances, program.flat_start, COLD)
