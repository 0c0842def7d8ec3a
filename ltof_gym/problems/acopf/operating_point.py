"""A dispatch in an operator's units, with its nodal prices and binding limits."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ltof_gym.problems.acopf.formulation import Formulation, sum_by
from ltof_gym.problems.acopf.interior_point.data import repeated
from ltof_gym.problems.acopf.model import GridModel
from ltof_gym.problems.acopf.scenario import Scenario

#: A limit binds if its multiplier is above this share of a typical marginal cost.
BINDING = 1e-4


class OperatingPoint:
    """What the power flow makes of each row; NaN where it did not converge.

    The prices and the binding limits are those of the row's optimum, found from this dispatch when
    one of them is first read. They are NaN, and empty, for a row that can't be served.

    Attributes
    ----------
    pg, qg : ndarray of shape (rows, generators)
        In MW and MVAr, in the case's generator order; 0 for one that is not running.
    vm, va : ndarray of shape (rows, buses)
        In p.u. and degrees, in the case's bus order; NaN at a bus that is not energized.
    loading : ndarray of shape (rows, branches)
        The apparent power at the more loaded end, as a share of the rating; 0 if there is none.
    dc_power : ndarray of shape (rows, DC lines)
        The MW that each DC line takes in at its sending end.
    converged : ndarray of bool, of shape (rows,)

    Examples
    --------
    >>> from ltof_gym.problems import ACOPF
    >>> problem = ACOPF("case9")
    >>> loads = problem.nominal_loads
    >>> problem.operating_point(problem.solve(loads).x, loads).prices[0, :3].round(2)
    array([24.76, 24.03, 24.08])
    """

    def __init__(
        self,
        model: GridModel,
        scenario_of: Callable[[np.ndarray], Scenario],
        x: np.ndarray,
        params: np.ndarray,
    ) -> None:
        self._model, self._scenario_of, self._rows = model, scenario_of, (x.copy(), params.copy())
        form, grid, scenario = model.form, model.form.grid, scenario_of(params)
        values, outputs, self.converged = model.flow(
            x, params, scenario, np.arange(form.first_spread)
        )
        self._state = values[:, : form.n_slots].copy()
        values[~self.converged] = outputs[~self.converged] = np.nan
        _share_reactive_power(form, scenario, outputs[:, 1::2])
        power, is_converter = outputs * grid.base_mva, grid.generators.is_converter
        self.pg, self.qg = power[:, 0::2][:, ~is_converter], power[:, 1::2][:, ~is_converter]
        self.dc_power = -power[:, 0::2][:, is_converter][:, ::2]
        self._energized = scenario.switching.energized[:, grid.buses.node] & self.converged[:, None]
        angles, self.vm = self._at_buses(values)
        self.va = np.degrees(angles)
        flows = values[:, form.first_flow :].reshape(len(x), -1, 2).max(2)
        column = form.parameters.branch_column
        self.loading = np.zeros((len(x), column.max(initial=-1) + 1))
        with np.errstate(invalid="ignore"):
            shares = flows / np.where(grid.branches.rating > 0, grid.branches.rating, np.inf)
            np.maximum.at(self.loading.T, column, shares.T)

    @property
    def prices(self) -> np.ndarray:
        """What one more MW of load at each bus costs an hour, of shape (rows, buses)."""
        return self._at_buses(self._multipliers[0])[0]

    @property
    def reactive_prices(self) -> np.ndarray:
        """What one more MVAr of load at each bus costs an hour, of shape (rows, buses)."""
        return self._at_buses(self._multipliers[0])[1]

    @property
    def binding(self) -> list[dict[str, float]]:
        """For each row, the limits that raise its cost, with what a unit of relief saves an hour.

        The unit is a MW, MVAr or MVA, a p.u. of voltage, or a degree.
        """
        return self._multipliers[1]

    def _at_buses(self, by_slot: np.ndarray) -> list[np.ndarray]:
        node = self._model.form.grid.buses.node
        return [np.where(self._energized, by_slot[:, 2 * node + kind], np.nan) for kind in (0, 1)]

    @cached_property
    def _multipliers(self) -> tuple[np.ndarray, list[dict[str, float]]]:
        model, (x, params), form = self._model, self._rows, self._model.form
        program, binding = model.optimizer.program, []
        prices = np.full((len(x), form.n_slots), np.nan)
        units = np.full(form.first_output + len(form.limits), form.grid.base_mva)
        units[: form.n_slots], units[form.first_spread : form.first_output] = 1.0, np.degrees(1.0)
        for rows in model.chunks(len(x)):
            scenario, start = self._scenario_of(params[rows]), repeated(model.typical, len(x[rows]))
            flowed = self.converged[rows]
            start.values[flowed, : form.n_slots] = self._state[rows][flowed]
            program.write_set_points(x[rows], start.values)
            instances = program.instances(scenario, params[rows])
            found = model.optimizer.solve(instances, start)
            solved = found.solved & flowed & ~scenario.islanded.any(1)
            prices[rows][solved] = found.points.prices[solved] * program.price_unit / units[-1]
            for table in program.multipliers(found.points, instances) * solved[:, None, None]:
                limits = np.argwhere(table > BINDING * program.price_unit).tolist()
                binding.append(
                    {form.limit_name(q, k): float(table[q, k] / units[q]) for q, k in limits}
                )
        return prices, binding


def _share_reactive_power(form: Formulation, scenario: Scenario, qg: np.ndarray) -> None:
    """Split each node's reactive power among its regulating generators, in place.

    From the output nearest zero, each moves in proportion to its range in that direction.
    """
    sharing, node = scenario.balancing[:, 1::2], form.grid.generators.node

    def total(values: np.ndarray) -> np.ndarray:
        return sum_by(node, values * sharing, len(form.grid.nodes))[:, node]

    rest = np.clip(0.0, *form.limits[1::2].T)
    extra = qg - total(rest)
    reach = np.clip(abs(form.limits[1::2].T - rest), 1e-12, 1e12)
    down, up = (side / np.maximum(total(side), 1e-12) for side in reach)
    qg[:] = np.where(sharing, rest + extra * np.where(extra > 0, up, down), qg)
