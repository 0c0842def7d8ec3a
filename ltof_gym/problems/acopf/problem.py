"""The AC optimal power flow problem."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from ltof_gym import ops
from ltof_gym._core.arrays import as_array
from ltof_gym.problems.acopf.formulation import Formulation
from ltof_gym.problems.acopf.grid import Grid, listed
from ltof_gym.problems.acopf.matpower import read_matpower
from ltof_gym.problems.acopf.model import GridModel
from ltof_gym.problems.acopf.operating_point import OperatingPoint
from ltof_gym.problems.acopf.reference import ReferenceSolver
from ltof_gym.problems.acopf.scenario import NEGLIGIBLE, Scenario, fitting_margins
from ltof_gym.problems.base import Evaluation, Problem, checked
from ltof_gym.solvers.solution import RowSolver, Status

DEFAULT_CASE = "case39"
#: The default violation price, in multiples of the highest marginal cost.
PRICE_MULTIPLE = 100.0


class ACOPF(Problem):
    """Serve the loads at the least generation cost, within every limit of an AC grid.

    A row of parameters is every bus's active load in MW, then every bus's reactive load in MVAr,
    then the columns of `vary`. A decision is the set-points in p.u., as `variable_names` lists
    them: active powers, reactive powers of generators that regulate no voltage, and regulated
    voltages. A power flow gives the rest. `constraint_names` lists the limits that it must keep,
    to 1e-4 p.u. or radians.

    Parameters
    ----------
    case : pandapower net, path or str, default="case39"
        A net, a MATPOWER file (``.m`` or ``.mat``), or the name of a case in pandapower.
    vary : list of str, optional
        What else changes from row to row. Each entry appends a column for each branch or
        generator, in the case's order: "branch_status" and "gen_status" (1 or 0), "gen_max" (the
        available MW) and "gen_cost" (the linear cost term, for a MWh).
    violation_price : float, optional
        The cost of 1 p.u. of violation. By default 100 times the highest marginal cost, which
        is about what lost load costs. A power flow that diverges loses the whole load.
    margins : array-like, optional
        How far each of `constraint_names` but the last is tightened. See `tightened`.
    **settings
        `time_limit` and the like, as in `Problem`.

    Attributes
    ----------
    nominal_loads : ndarray of shape (2 * n_buses,)
        The case's own loads.
    nominal_parameters : ndarray of shape (n_parameters,)
        Those, then the case's own value in each column of `vary`.

    Examples
    --------
    >>> problem = ACOPF("case9")
    >>> best = problem.solve(problem.nominal_loads)
    >>> problem.operating_point(best.x, problem.nominal_loads).pg.round(1)
    array([[ 89.8, 134.3,  94.2]])
    """

    tolerance, has_absolute_tolerance = 1e-4, True
    n_starts = 1

    def __init__(
        self,
        case: Any = None,
        *,
        vary: Sequence[str] | None = None,
        violation_price: float | None = None,
        margins: Any = None,
        **settings: Any,
    ) -> None:
        self.case = case if isinstance(case, Grid) else _read(case).in_elimination_order()
        self.grid_model = GridModel(form := Formulation(self.case, vary))
        layout = form.parameters
        self.vary, self.nominal_parameters = layout.vary, layout.nominal
        self.nominal_loads = layout.nominal[layout.columns["loads"]]
        shape = form.limited.shape
        self.margins = np.zeros(shape) if margins is None else as_array(margins, "margins", shape)
        super().__init__(
            len(form.names),
            len(layout.names),
            bounds=form.bounds.T,
            violation_price=_default_price(form) if violation_price is None else violation_price,
            variable_names=form.names,
            parameter_names=layout.names,
            **settings,
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """What builds this problem again."""
        names = "case", "vary", "violation_price", "margins"
        return {name: getattr(self, name) for name in names} | self.settings

    @cached_property
    def grid_model(self) -> GridModel:
        """The formulation, with its compiled power flow and optimizers."""
        return GridModel(Formulation(self.case, self.vary))

    @property
    def constraint_names(self) -> list[str]:
        """What each column of `inequalities` is."""
        form = self.grid_model.form
        cause = "islanding or " if form.parameters.has_outages else ""
        limits = map(form.limit_name, form.limited.tolist(), form.side.tolist(), strict=True)
        return [*limits, f"load lost to {cause}a diverging power flow"]

    def scenario(self, params: ops.Array) -> Scenario:
        """The grid as those checked rows make it."""
        if not self.vary:
            return self._nominal
        rows = params.detach().cpu().double().numpy() if ops.is_tensor(params) else params
        return Scenario(self.grid_model.form, self.margins, rows)

    @cached_property
    def _nominal(self) -> Scenario:
        return Scenario(self.grid_model.form, self.margins, self.nominal_parameters[None])

    @checked
    def objective(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The generation cost an hour; without the slack's power where the power flow diverges."""
        scenario = self.scenario(params)
        return scenario.cost(self.grid_model.flow(x, params, scenario, np.zeros(0, int)).outputs)

    @checked
    def inequalities(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """How far each of `constraint_names` is exceeded; negative where it is kept."""
        return self.evaluate(x, params).inequalities

    def evaluate(self, x: ops.Array, params: ops.Array) -> Evaluation:
        """The cost and the limits from one power flow. Tensors get gradients by `x` and loads."""
        return self.grid_model.evaluate(x, params, self.scenario(params))

    def violation(self, x: Any, params: Any) -> np.ndarray:
        """The worst violation in each row, in p.u. or radians; 0 if feasible."""
        x, params = self.check_rows(x, params)
        worst = np.empty(len(x))
        for rows in self.grid_model.chunks(len(x)):
            worst[rows] = self.cost_and_violations(x[rows], params[rows])[1].max(1)
        return worst

    def operating_point(self, x: Any, params: Any) -> OperatingPoint:
        """The flows, voltages, nodal prices and binding limits of the set-points `x`.

        Parameters
        ----------
        x : array-like of shape (rows, n_variables)
        params : array-like of shape (rows, n_parameters)

        Returns
        -------
        OperatingPoint
        """
        return OperatingPoint(self.grid_model, self.scenario, *self.check_rows(x, params))

    def write_decision(self, net: Any, x: Any, params: Any) -> Any:
        """A copy of the pandapower `net` with one row's set-points and parameters, for `runpp`.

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
        from ltof_gym.problems.acopf.pandapower_net.writing import write_pandapower

        x, params = self.check_rows(x, params)
        if len(x) != 1:
            raise ValueError(f"A net holds one decision, but there are {len(x)} rows.")
        point = self.operating_point(x, params)
        if not point.converged[0]:
            raise ValueError("The power flow of these set-points and loads does not converge.")
        return write_pandapower(net, self.scenario(params), params[0], point)

    def tightened(self, margins: Any) -> Self:
        """This problem with safety margins: one for each of `constraint_names` but the last.

        Margins that would leave a quantity no range are scaled down until they leave a tenth.
        """
        form, margins = self.grid_model.form, as_array(margins, "margins", self.margins.shape)
        if (margins < 0).any():
            raise ValueError("margins must not be negative.")
        ranges = form.ranges(form.modelled, form.limits[None])
        # Where ranges vary, each row's are what the margins must fit.
        problem = self._with(
            margins=margins if self.vary else fitting_margins(form, ranges, margins)[0]
        )
        problem.grid_model = self.grid_model
        return problem

    def check_parameters(self, params: Any) -> np.ndarray:
        """`params` as finite float64 rows, with no load on a bus that can never be supplied."""
        params, form, buses = (
            super().check_parameters(params),
            self.grid_model.form,
            self.case.buses,
        )
        form.parameters.check(params)
        if len(dead := form.unsupplied):
            loads = params[:, : len(form.load_slot)].reshape(len(params), 2, -1)[:, :, dead]
            loaded = (abs(loads) > NEGLIGIBLE * self.case.base_mva).any((0, 1))
            form.refuse_unsupplied(buses.names[dead[loaded]])
        return params

    def diagnose(self, params: np.ndarray) -> list[str]:
        """Why each checked row has no solution, if it islands a load or lacks the capacity."""
        scenario, base = self.scenario(params), self.case.base_mva
        loads = params[:, : len(self.case.buses)] @ self.case.buses.in_service
        loads = (
            loads
            + np.nan_to_num(self.case.nodes.demand[:, 0]) @ scenario.switching.energized.T * base
        )
        capacity = (
            np.where(scenario.running > 0, scenario.limits[..., 1], 0.0)[:, ::2].sum(1) * base
        )
        causes = []
        for row, (load, most) in enumerate(np.broadcast(loads, capacity)):
            cut = self.case.nodes.names[scenario.islanded[row % len(scenario.islanded)] > 0]
            if len(cut):
                causes.append(f"outages island the load at {listed(cut.tolist())}")
            else:
                short = f"the load of {load:,.6g} MW is above the capacity of {most:,.6g} MW"
                causes.append(short if load > most else "")
        return causes

    def make_solver(self) -> RowSolver:
        """IPOPT, warm-started from the optimum at a multiple of the nominal loads."""
        reference = ReferenceSolver(self.grid_model, self.scenario, self.time_limit)
        return lambda params: self._verified(*reference.solve(params), params)

    def make_projector(self, with_parameters: bool) -> RowSolver:
        """Clipping to the bounds, or with the parameters IPOPT."""
        if not with_parameters:
            return lambda x: (np.clip(x, self.lower, self.upper), "optimal")
        reference, n = (
            ReferenceSolver(self.grid_model, self.scenario, self.time_limit, True),
            self.n_variables,
        )
        return lambda row: self._verified(*reference.solve(row[n:], row[:n]), row[n:])

    def _verified(
        self, x: np.ndarray, status: Status, params: np.ndarray
    ) -> tuple[np.ndarray, Status]:
        # IPOPT could end on another solution of the power flow than the one that counts.
        if status == "local" and self.evaluate(x[None], params[None])[1].max() > self.tolerance:
            status = "failed"
        return x if status == "local" else np.full_like(x, np.nan), status

    @cached_property
    def uncertain_constraints(self) -> tuple[np.ndarray, np.ndarray]:
        """Every limit depends on the loads, and the power flow leaves no equality."""
        return np.ones(len(self.margins) + 1, bool), np.zeros(0, bool)


def _read(case: Any) -> Grid:
    if isinstance(case, str | os.PathLike) and (Path(case).suffix or Path(case).exists()):
        return read_matpower(Path(case))
    from ltof_gym.problems.acopf.pandapower_net.reading import bundled_net, read_pandapower

    if case is None or isinstance(case, str):
        case = bundled_net(case or DEFAULT_CASE)
    if not hasattr(case, "ext_grid"):
        raise TypeError(
            "case must be a pandapower net, the path of a MATPOWER file, or a name such as "
            f"'case118', not {case!r:.60}."
        )
    return read_pandapower(case)


def _default_price(form: Formulation) -> float:
    # No generator runs far above the whole load, whatever its stated limit.
    grid, running = form.grid, form.modelled.running[0]
    top = np.minimum(form.limits[:, 1], abs(grid.buses.load).sum() / grid.base_mva)
    return PRICE_MULTIPLE * float(abs(grid.costs.slopes(top)[::2][running]).max() or grid.base_mva)
