"""Safety margins for set-points that are chosen before the loads are known."""

import numpy as np
from scipy.special import ndtri

from estimators.feasibility.power_flow.repairer import Repairer, solve_sample
from ltof_gym.problems import ACOPF
from ltof_gym.problems.acopf.scenario import FAR

#: The rows on which the noise is measured, counted in values of limits, and those that are priced.
NOISE_VALUES, MAX_NOISE_ROWS, PRICED_ROWS = 4_000_000, 3000, 48
ROUNDS = 2
#: The risk taken on a limit whose margin costs nothing, and on one that a peak load makes dear.
LEAST_RISK, PEAK_RISK = 1e-4, 0.2


def noise_rows(problem: ACOPF) -> int:
    """How many rows to measure the noise on."""
    return int(np.clip(NOISE_VALUES // (len(problem.margins) + 1), 200, MAX_NOISE_ROWS))


def limit_noise(
    problem: ACOPF, x: np.ndarray, estimated: np.ndarray, true: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far the true loads move each limit from where the estimated ones put it.

    Returns
    -------
    spread : ndarray of shape (limits,)
        The root mean square move, over the rows near that limit where there are enough.
    scores : ndarray
        The moves of those rows in units of `spread`, pooled over the limits.
    """
    planned, actual = (problem.evaluate(x, loads).inequalities for loads in (estimated, true))
    converged = (planned[:, -1] < 0) & (actual[:, -1] < 0)
    if not converged.any():
        raise ValueError(
            "No power flow converges under the true loads with set-points chosen for the "
            "estimated ones. The features say too little about the loads."
        )
    planned, moves = planned[converged, :-1], (actual - planned)[converged, :-1]
    # No margin guards against an element's outage.
    moves[abs(moves) > FAR / 2] = 0.0
    near = planned > -5 * np.sqrt(np.mean(moves**2, 0))
    counted = near | (near.sum(0) < 50)
    spread = np.sqrt(np.average(moves**2, 0, counted))
    return spread, (moves / (spread + 1e-12))[near]


def fit_margins(repairer: Repairer, estimated: np.ndarray, true: np.ndarray) -> Repairer:
    """A repairer whose margins minimize the expected cost, with violations priced.

    A further unit of margin costs the limit's multiplier, and saves the violation price whenever
    the noise passes the margin. So the best risk is their ratio, and a margin should yield in the
    rows where its multiplier is high. It does so along the line through the best margins at the
    usual risk and at a peak's. Margins change the multipliers in turn, so this is repeated.
    """
    problem = repairer.problem
    price = problem.violation_price or 1.0
    x, solved = repairer.optimize(estimated)
    sample = solve_sample(problem, estimated[:PRICED_ROWS])
    for _ in range(ROUNDS if len(sample.x) else 0):
        when_binding = np.ma.median(np.ma.masked_equal(sample.multipliers, 0.0), 0).filled(0.0)
        usual = np.clip(when_binding / price, LEAST_RISK, 0.25)
        peak = np.maximum(PEAK_RISK, 2 * usual)
        spread, scores = limit_noise(problem, x[solved], estimated[solved], true[solved])
        margin, least = (spread * _quantiles(scores, risk) for risk in (usual, peak))
        slope = (margin - least) / (peak - usual)
        tightened = problem.tightened(margin + slope * usual)
        sample = solve_sample(tightened, estimated[:PRICED_ROWS], slope / price)
        if not len(sample.x):
            return repairer.aiming_at(tightened, slope / price)
        repairer = type(repairer)(tightened, sample, slope / price)
        x, solved = repairer.optimize(estimated, x)
    return repairer


def _quantiles(scores: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """The score passed with each `risk`: the data's, or the normal one if that is higher."""
    observed = np.quantile(scores, 1 - risk) if len(scores) else 0.0
    return np.maximum(observed, -ndtri(risk))
