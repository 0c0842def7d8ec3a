"""Scenarios for AC optimal power flow."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ltof_gym.datasets.features import generator, make_features
from ltof_gym.problems.acopf import ACOPF

#: The range of the factor on all loads, and how far each bus strays from it.
LEVELS, BUS_SPREAD = (0.8, 1.0), 0.1
#: The lightest and the heaviest rows that are tried first. If they can be served, all are kept.
PROBED_ROWS = 8
MAX_REDRAWS = 20


def make_acopf(
    case: Any = None,
    n_samples: int = 10_000,
    feature_depth: int = 0,
    *,
    vary: Sequence[str] | None = None,
    spread: float = 0.3,
    load_uncertainty: float = 0.0,
    random_state: Any = None,
) -> tuple[ACOPF, np.ndarray, np.ndarray]:
    """A grid, and rows of parameters that vary around its own.

    A forecast is the nominal loads times a common factor in [0.8, 1] and a factor for each bus in
    [0.9, 1.1]. Each bus keeps its power factor. Loads that the case can't serve are drawn again.
    Where statuses vary, each row has one outage, of a branch or a generator, that islands no load.
    Such an outage, or a low capacity, can still leave a row with no feasible dispatch.

    Parameters
    ----------
    case : pandapower net, path, str or ACOPF, optional
        See `ACOPF`. By default pandapower's 39-bus case.
    n_samples : int, default=10_000
    feature_depth : int, default=0
        The layers of the random network between the forecast and `X`. At 0, `X` is the forecast.
    vary : list of str, optional
        See `ACOPF`.
    spread : float, default=0.3
        Each "gen_max" and "gen_cost" is uniform within this share of the case's own.
    load_uncertainty : float, default=0.0
        The relative standard deviation of each bus's true load around its forecast, such as 0.03.
    random_state : int, RandomState or Generator, optional

    Returns
    -------
    problem : ACOPF
    X : ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples, n_parameters)
        The true parameters. With the defaults they equal `X`, and ``fit(X)`` is the way to train.
    """
    for name, share in (("load_uncertainty", load_uncertainty), ("spread", spread)):
        if not 0 <= share < 1:
            raise ValueError(f"{name} is a share in [0, 1), not {share}.")
    if isinstance(case, ACOPF) and vary is not None:
        case = ACOPF(case.case, vary=vary, violation_price=case.violation_price, **case.settings)
    problem = case if isinstance(case, ACOPF) else ACOPF(case, vary=vary)
    rng = generator(random_state, n_samples, problem.n_parameters // 2)
    forecast, true = _servable_loads(problem, n_samples, load_uncertainty, rng)
    if problem.vary:
        varied = _varied(problem, n_samples, spread, rng)
        forecast, true = np.hstack([forecast, varied]), np.hstack([true, varied])
    return problem, make_features(forecast, feature_depth, rng), true


def _servable_loads(
    problem: ACOPF, count: int, uncertainty: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        shape = (count, len(problem.nominal_loads) // 2)
        factors = rng.uniform(*LEVELS, (count, 1)) * rng.uniform(
            1 - BUS_SPREAD, 1 + BUS_SPREAD, shape
        )
        forecast = np.tile(factors, 2) * problem.nominal_loads
        return forecast, forecast * np.tile(rng.normal(1.0, uncertainty, shape), 2)

    forecast, true = draw(count)
    order = np.argsort(true[:, : true.shape[1] // 2].sum(1))
    refused = _unservable(problem, true[np.append(order[:PROBED_ROWS], order[-PROBED_ROWS:])])
    # A case that can serve neither its light rows nor its heavy ones gains nothing from more draws.
    rows = np.arange(count if refused.any() and not refused.all() else 0)
    for _ in range(MAX_REDRAWS):
        if not len(rows := rows[_unservable(problem, true[rows])]):
            break
        forecast[rows], true[rows] = draw(len(rows))
    return forecast, true


def _unservable(problem: ACOPF, loads: np.ndarray) -> np.ndarray:
    model, unservable = problem.grid_model, np.zeros(len(loads), bool)
    scenario = problem.scenario(problem.nominal_parameters[None])
    for rows in model.chunks(len(loads)):
        instances = model.optimizer.program.instances(scenario, loads[rows])
        unservable[rows] = model.optimizer.solve(
            instances, model.typical, tolerance=0.01
        ).infeasible
    return unservable


def _varied(problem: ACOPF, count: int, spread: float, rng: np.random.Generator) -> np.ndarray:
    """The columns of `vary`."""
    layout, nominal = problem.grid_model.form.parameters, problem.nominal_parameters
    rows, is_status = np.tile(nominal, (count, 1)), np.zeros(len(nominal), bool)
    for kind in problem.vary:
        columns = rows[:, layout.columns[kind]]
        is_status[layout.columns[kind]] = kind.endswith("status")
        if not kind.endswith("status"):
            columns *= rng.uniform(1 - spread, 1 + spread, columns.shape)
    candidates, left = np.flatnonzero(is_status & (nominal == 1)), np.arange(count)
    while len(candidates) and len(left):
        outages = rng.choice(candidates, len(left))
        rows[left, outages] = 0.0
        chunks = problem.grid_model.chunks(len(left))
        islands = np.concatenate([problem.scenario(rows[left[c]]).islanded.any(1) for c in chunks])
        left, outages = left[islands], outages[islands]
        rows[left, outages], candidates = 1.0, np.setdiff1d(candidates, outages)
    return rows[:, len(problem.nominal_loads) :]
