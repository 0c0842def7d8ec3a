"""Scoring a controller against MPC in closed loop."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any
from warnings import warn

import numpy as np

from ltof_gym._core.arrays import as_weights
from ltof_gym._core.settings import as_count
from ltof_gym.control.mpc import RecedingHorizon
from ltof_gym.control.simulation import policy_horizon, scenario_costs, simulate_scenarios
from ltof_gym.scorers._routing import WeightedScorer
from ltof_gym.solvers.batch import fingerprint
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.checks import require_system

REFERENCES_KEPT = 256
_references: OrderedDict[bytes, tuple[np.ndarray, float]] = OrderedDict()


@dataclass(eq=False)
class SuboptimalityScorer(WeightedScorer):
    """Negative closed-loop suboptimality. See `make_suboptimality_scorer`."""

    system: ControlSystem
    relax: bool
    max_scenarios: int | None
    time_limit: float | None
    n_jobs: int | None

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        layout = self.system.layout(policy_horizon(self.system, estimator))
        rows = layout.rows(X)
        weights = as_weights(sample_weight, len(rows))
        counted = np.flatnonzero(weights)
        count = min(len(counted), self.max_scenarios or len(counted))
        chosen = counted[np.linspace(0, len(counted) - 1, count).round().astype(int)]
        scenarios = rows[chosen], layout.futures(rows, y, chosen=chosen), layout.horizon
        costs = scenario_costs(self.system, estimator, *scenarios, self.n_jobs)
        reference, weights = self._reference(*scenarios), weights[chosen]
        scale = max(weights @ np.abs(reference), np.finfo(float).tiny)
        return -float(weights @ (costs - reference) / scale)

    def _reference(self, rows: np.ndarray, futures: np.ndarray, horizon: int) -> np.ndarray:
        mpc = RecedingHorizon(self.system, horizon, self.relax, self.time_limit)
        key = fingerprint((fingerprint(mpc), rows.tobytes(), futures.tobytes()))
        found = _references.get(key)
        if found is None:
            run = simulate_scenarios(self.system, mpc, rows, futures, horizon, self.n_jobs)
            unproven = np.isin(np.asarray(run.statuses), ("time_limit", "failed")).mean()
            found = _references[key] = run.priced_costs.mean(1), unproven
            if len(_references) > REFERENCES_KEPT:
                _references.popitem(last=False)
        if found[1]:
            warn(
                f"{found[1]:.1%} of the reference's solves ran out of time or failed, so it is not "
                "exact. Raise time_limit, or pass relax=True.",
                RuntimeWarning,
                stacklevel=3,
            )
        return found[0]


def make_suboptimality_scorer(
    system: ControlSystem,
    *,
    relax: bool = False,
    max_scenarios: int | None = 16,
    time_limit: float | None = 15.0,
    n_jobs: int | None = None,
) -> SuboptimalityScorer:
    """A scorer of ``-(cost - reference) / |reference|``, for cross-validation and searches.

    The estimator and the reference, which is MPC with the same preview, both run in closed loop
    from rows of `X`, and both pay for violations. A policy that has learned to look past the
    preview can score above zero. Each process computes a reference only once.

    Parameters
    ----------
    system : ControlSystem
    relax : bool, default=False
        Compare with relax-and-round MPC. For a nonlinear plant that is the only reference.
    max_scenarios : int or None, default=16
        How many evenly spaced rows to run from; None is all. Each takes a solve for every step.
    time_limit : float or None, default=15.0
        Seconds for one reference solve.
    n_jobs : int, optional
        The joblib workers for the reference runs.

    Returns
    -------
    scorer : callable
        ``scorer(estimator, X, y)``. Without `y`, a row is continued by a later row's preview.
    """
    require_system(system)
    if max_scenarios is not None:
        as_count(max_scenarios, "max_scenarios")
    return SuboptimalityScorer(system, relax, max_scenarios, time_limit, n_jobs)
