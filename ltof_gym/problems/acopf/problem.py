"""The AC optimal power flow problem."""

import copy
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from ltof_gym import ops
from ltof_gym._core.arrays import as_array
from ltof_gym.problems.acopf import power_flow
from ltof_gym.problems.acopf.block_lu import elimination_order
from ltof_gym.problems.acopf.formulation import Formulation
from ltof_gym.problems.acopf.grid import Grid
from ltof_gym.problems.acopf.matpower import read_matpower
from ltof_gym.problems.acopf.newton import Circuit
from ltof_gym.problems.acopf.reference import Reference
from ltof_gym.problems.base import Evaluation, Problem, checked
from ltof_gym.solvers.solution import RowSolver, Status

DEFAULT_CASE = "case39"
#: The default violation price, in multiples of the highest marginal cost.
PRICE_MULTIPLE = 100.0
#: The share of the nominal loads at whose optimum power flows start. A peak may be unservable.
TYPICAL_LEVEL = 0.9
CHUNK_ROWS = 1024


@dataclass(eq=False)
class OperatingPoint:
    """What the power flow makes of each row; NaN where it did not converge.

    Attributes
    ----------
    pg, qg : ndarray of shape (rows, generators)
        In MW and MVAr, in the case's generator order; 0 for one out of service.
    vm, va : ndarray of shape (rows, buses)
        In p.u. and degrees, in the case's bus order; NaN at a dead bus.
    converged : ndarray of bool, of shape (rows,)
    """

    pg: np.ndarray
    qg: np.ndarray
    vm: np.ndarray
    va: np.ndarray
    converged: np.ndarray


class ACOPF(Problem):
    """Serve the loads at the least generation cost, within every limit of an AC grid.

    A row of parameters is every bus's active load in MW, then every bus's reactive load in MVAr.
    A decision is the set-points in p.u., as `variable_names` lists them: active powers, reactive
    powers of generators that regulate no voltage, and regulated voltages. A power flow gives the
    rest. `constraint_names` lists the limits that it must keep, to 1e-4 p.u. or radians.

    Parameters
    ----------
    case : pandapower net, path or str, default="case39"
        A net, a MATPOWER file (``.m`` or ``.mat``), or the name of a case in pandapower.
    violation_price : float, optional
        The cost of 1 p.u. of violation. By default 100 times the highest marginal cost, which
        is about what lost load costs. A power flow that diverges loses the whole load.

    Attributes
    ----------
    nominal_loads : ndarray of shape (n_parameters,)
        The case's own loads.
    margins : ndarray
        How far each limit is tightened; zeros unless the problem came from `tightened`.

    Examples
    --------
    >>> problem = ACOPF("case9")
    >>> best = problem.solve(problem.nominal_loads)
    >>> problem.operating_point(best.x, problem.nominal_loads).pg.round(1)
    array([[ 89.8, 134.3,  94.2]])
    """

    tolerance, has_absolute_tolerance = 1e-4, True
    n_starts = 1

    def __init__(self, case: Any = None, *, violation_price: float | None = None) -> None:
        grid = _read(DEFAULT_CASE if case is None else case)
        grid.keep_nodes(elimination_order(grid.branches.ends, len(grid.nodes)))
        self.formulation = form = Formulation(grid)
        self.nominal_loads = form.nominal_loads
        self.margins = np.zeros(len(form.limited))
        super().__init__(
            len(form.slot),
            len(form.load_slot),
            bounds=form.bounds.T,
            violation_price=_default_price(grid) if violation_price is None else violation_price,
            variable_names=form.names,
            parameter_names=[f"{k} of {name}" for k in ("pd", "qd") for name in grid.buses.names],
        )

    @property
    def constraint_names(self) -> list[str]:
        """What each column of `inequalities` is."""
        return [*self.formulation.limit_names(), "load lost to a diverging power flow"]

    @checked
    def objective(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The generation cost an hour; without the slack's power where the power flow diverges."""
        slack_power, _ = self._quantities(x, params, self.formulation.slack_surplus)
        return self.formulation.cost(x, slack_power)

    @checked
    def inequalities(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """How far each of `constraint_names` is exceeded; negative where there is room."""
        return self.evaluate(x, params).inequalities

    def evaluate(self, x: ops.Array, params: ops.Array) -> Evaluation:
        """The cost and the limits from one power flow, differentiable for tensors."""
        form, count = self.formulation, len(self.margins)
        wanted = np.append(form.limited, form.slack_surplus)
        values, converged = self._quantities(x, params, wanted)
        excess = values[:, :count] * ops.like(form.sign, x) - ops.like(form.bound - self.margins, x)
        # The distance to a typical optimum gives training a way back from divergence.
        lost = ops.abs(params[:, : self.n_parameters // 2]).sum(-1) / form.grid.base_mva
        lost = 1 + lost + ops.abs(x - ops.like(self._typical[1], x)).sum(-1)
        columns = ops.where(converged[:, None], excess, -1.0), ops.where(converged, -1.0, lost)
        inequalities = ops.concatenate([columns[0], columns[1][:, None]])
        return Evaluation(form.cost(x, values[:, count:]), inequalities, x[:, :0])

    def violation(self, x: Any, params: Any) -> np.ndarray:
        """The worst violation in each row, in p.u. or radians; 0 if feasible."""
        x, params = self.check_rows(x, params)
        worst = np.empty(len(x))
        for first in range(0, len(x), CHUNK_ROWS):
            rows = slice(first, first + CHUNK_ROWS)
            worst[rows] = self.cost_and_violations(x[rows], params[rows])[1].max(1)
        return worst

    def operating_point(self, x: Any, params: Any) -> OperatingPoint:
        """Run the power flow of set-points `x` under the loads `params`.

        Parameters
        ----------
        x : array-like of shape (rows, n_variables)
        params : array-like of shape (rows, n_parameters)
            Each bus's active load in MW, then each bus's reactive load in MVAr.

        Returns
        -------
        OperatingPoint
        """
        x, params = self.check_rows(x, params)
        form, slots = self.formulation, len(self.formulation.held)
        values, converged = self._quantities(x, params, np.arange(2 * slots))
        values[~converged] = np.nan
        pg, qg = (power * form.grid.base_mva for power in form.generation(x, values[:, slots:]))
        pg[~converged] = qg[~converged] = np.nan
        node = form.grid.buses.node
        va, vm = (np.where(node >= 0, values[:, 2 * node + kind], np.nan) for kind in (0, 1))
        return OperatingPoint(pg, qg, vm, np.degrees(va), converged)

    def write_decision(self, net: Any, x: Any, params: Any) -> Any:
        """A copy of the pandapower `net` with one row's set-points and loads, ready for `runpp`.

        Parameters
        ----------
        net : pandapowerNet
            The net from which this problem was built.
        x : array-like of shape (n_variables,)
        params : array-like of shape (n_parameters,)

        Returns
        -------
        pandapowerNet
        """
        from ltof_gym.problems.acopf.pandapower_net import write_pandapower

        x, params = self.check_rows(x, params)
        if len(x) != 1:
            raise ValueError(f"A net holds one decision, but there are {len(x)} rows.")
        point = self.operating_point(x, params)
        if not point.converged[0]:
            raise ValueError("The power flow of these set-points and loads does not converge.")
        return write_pandapower(net, self.formulation.grid, params.reshape(2, -1).T, point)

    def tightened(self, margins: Any) -> Self:
        """This problem with safety margins: one for each of `constraint_names` but the last.

        Margins that would leave a quantity no room are scaled down until they leave a tenth.
        """
        form = self.formulation
        margins = as_array(margins, "margins", self.margins.shape)
        if (margins < 0).any():
            raise ValueError("margins must not be negative.")
        room = np.diff(form.ranges)[:, 0]
        flows = slice(2 * len(form.held), len(room) - len(form.grid.branches))
        room[flows] = form.ranges[flows, 1]
        used = np.bincount(form.limited, margins)[form.limited]
        problem = copy.copy(self)
        problem.margins = margins * np.minimum(1, 0.9 * room[form.limited] / (used + 1e-12))
        vars(problem).update(_typical=self._typical, circuit=self.circuit)
        return problem

    def check_parameters(self, params: Any) -> np.ndarray:
        """`params` as finite float64 rows, with no load on a bus that is cut off."""
        params, grid = super().check_parameters(params), self.formulation.grid
        dead = np.flatnonzero(self.formulation.load_slot < 0)
        if len(dead):
            loaded = np.zeros(self.n_parameters, bool)
            loaded[dead] = (abs(params[:, dead]) > self.tolerance * grid.base_mva).any(0)
            grid.check_supplied(np.logical_or(*loaded.reshape(2, -1)))
        return params

    def make_solver(self) -> RowSolver:
        """IPOPT, warm-started from the optimum at a multiple of the nominal loads."""
        reference = Reference(self.formulation, self.margins, projects=False)
        return lambda params: self._answer(reference, params, params)

    def make_projector(self, with_parameters: bool) -> RowSolver:
        """Clipping to the bounds, or with the loads IPOPT."""
        if not with_parameters:
            return lambda x: (np.clip(x, self.lower, self.upper), "optimal")
        reference, n = Reference(self.formulation, self.margins, projects=True), self.n_variables
        return lambda row: self._answer(reference, np.roll(row, -n), row[n:])

    def _answer(
        self, reference: Reference, row: np.ndarray, params: np.ndarray
    ) -> tuple[np.ndarray, Status]:
        attempt = reference.solve(row)
        x = np.clip(attempt.x[reference.decided], self.lower, self.upper)
        if attempt.status != "local":
            return np.full_like(x, np.nan), attempt.status
        # IPOPT could end on another solution of the power flow than the one that counts.
        if self.evaluate(x[None], params[None]).inequalities.max() > self.tolerance:
            return np.full_like(x, np.nan), "failed"
        return x, "local"

    def _quantities(
        self, x: ops.Array, params: ops.Array, wanted: np.ndarray
    ) -> tuple[ops.Array, ops.Array]:
        if ops.is_tensor(x):
            from ltof_gym.problems.acopf.autograd import PowerFlow

            return PowerFlow.apply(x, ops.like(params, x), self.circuit, wanted)
        return power_flow.solve(self.circuit, x, params, wanted)

    @cached_property
    def _typical(self) -> tuple[np.ndarray, np.ndarray]:
        """The state and set-points of a typical optimum, or the flat start if there is none."""
        reference = Reference(self.formulation, 0 * self.margins, projects=False)
        attempt = reference.solve_cold(TYPICAL_LEVEL * self.nominal_loads)
        variables = attempt.x if attempt.status == "local" else reference.flat_start
        return variables[: len(self.formulation.held)], variables[reference.decided]

    @cached_property
    def circuit(self) -> Circuit:
        """The compiled power flow's arrays. Every row starts from one typical state."""
        return power_flow.make_circuit(self.formulation, self._typical[0])

    @cached_property
    def uncertain_constraints(self) -> tuple[np.ndarray, np.ndarray]:
        """Every limit depends on the loads, and the power flow leaves no equality."""
        return np.ones(len(self.margins) + 1, bool), np.zeros(0, bool)


def _read(case: Any) -> Grid:
    if isinstance(case, str | os.PathLike) and (Path(case).suffix or Path(case).exists()):
        return read_matpower(Path(case))
    from ltof_gym.problems.acopf.pandapower_net import bundled_net, read_pandapower

    if isinstance(case, str):
        case = bundled_net(case)
    if not hasattr(case, "ext_grid"):
        raise TypeError(
            "case must be a pandapower net, the path of a MATPOWER file, or a name such as "
            f"'case118', not {case!r:.60}."
        )
    return read_pandapower(case)


def _default_price(grid: Grid) -> float:
    generators = grid.generators.take(grid.generators.node >= 0)
    # No generator runs far above the whole load, whatever its stated limit.
    top = np.minimum(generators.active_limits[:, 1], abs(grid.buses.load).sum() / grid.base_mva)
    slopes = [np.polyval(np.polyder(c), p) for c, p in zip(generators.cost, top, strict=True)]
    return PRICE_MULTIPLE * float(np.abs(slopes).max() or grid.base_mva)
