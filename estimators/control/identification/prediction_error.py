"""The multi-step prediction-error method.

A Kalman filter estimates the state at each step, and from there the model runs freely for 1, 4,
16, ... steps. The criterion is the mean, over those horizons and the outputs, of the logarithm of
the mean squared error. Short horizons then settle the noise, long ones the slow dynamics, and
neither the units nor the horizon with the largest errors decides the fit.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.linalg import hadamard

from estimators.control.identification.kalman import kalman_filter
from estimators.control.identification.log import Log

HORIZONS = (1, 4, 16, 64, 256)
#: Steps that the filter gets to find the state, at the start and after each gap.
WARMUP = 12
#: Fewer missing inputs in a row than this are bridged; after more, the state counts as unknown.
GAP = 4
#: A prediction counts if no more than this share of its inputs was interpolated.
MOST_FILLED = 0.25
MOST_ERRORS = 40_000
N_FOLDS, N_BLOCKS = 4, 12


class Simulation(NamedTuple):
    """A model's run through a log with no feedback, and how an error in its state evolves.

    Attributes
    ----------
    states : ndarray of shape (steps, n)
    outputs : ndarray of shape (steps, p)
    A, C : ndarray of shape (n, n) and (p, n)
    Q, R, prior : ndarray
        The covariance of the process noise, the readings' variances, and the covariance of a state
        that is not known.
    """

    states: np.ndarray
    outputs: np.ndarray
    A: np.ndarray
    C: np.ndarray
    Q: np.ndarray
    R: np.ndarray
    prior: np.ndarray

    def corrections(self, log: Log) -> np.ndarray:
        """The filter's estimate at each step, less `states`."""
        A, C, Q, R, prior = map(np.ascontiguousarray, self[2:])
        return kalman_filter(A, C, Q, R, prior, log.outputs - self.outputs, restarts(log))


#: A model's simulation for each vector of its free numbers.
Structure = Callable[[np.ndarray], Simulation]


def restarts(log: Log) -> np.ndarray:
    """The steps at which the state is unknown: the first, and those that follow a gap's steps."""
    in_gap = ndimage.binary_opening(log.filled, np.ones(GAP)) if log.filled.any() else log.filled
    return np.append(True, in_gap[:-1])


class Criterion:
    """The predictions that count in a log: those of the readings at the `counted` steps."""

    def __init__(self, log: Log, counted: np.ndarray | bool = True) -> None:
        self.log, steps = log, np.arange(len(log.filled))
        since_restart = steps - np.maximum.accumulate(steps * restarts(log))
        filled = np.append(0, log.filled.cumsum())
        stride = -(-log.outputs.size * len(HORIZONS) // MOST_ERRORS)
        #: A horizon, an output, and the steps at which it is predicted.
        self.groups = []
        for horizon in (h for h in HORIZONS if h == 1 or 4 * h <= len(steps)):
            ends = steps[counted & (steps >= horizon)]
            sound = since_restart[ends] >= horizon + WARMUP
            sound &= filled[ends] - filled[ends - horizon] <= MOST_FILLED * horizon
            for output, readings in enumerate(log.outputs.T):
                if len(targets := ends[sound & ~np.isnan(readings[ends])][::stride]) >= WARMUP:
                    self.groups.append((horizon, output, targets))
        if len({output for _, output, _ in self.groups}) < log.outputs.shape[1]:
            raise ValueError(
                "The log has too few readings between its gaps and missing inputs to identify a "
                "plant. Log for longer, or resample it to a longer step."
            )
        self.sizes = np.array([len(targets) for *_, targets in self.groups])
        self.starts = np.append(0, self.sizes.cumsum()[:-1])
        self.variances = np.nanvar(log.outputs, 0)[[output for _, output, _ in self.groups]]

    def errors(self, simulation: Simulation) -> np.ndarray:
        """The error of every prediction, group after group."""
        corrections, left = simulation.corrections(self.log), self.log.outputs - simulation.outputs
        errors = []
        for horizon, output, targets in self.groups:
            decay = simulation.C[output] @ np.linalg.matrix_power(simulation.A, horizon)
            errors.append(left[targets, output] - (corrections @ decay)[targets - horizon])
        return np.concatenate(errors)

    def mean_squares(self, errors: np.ndarray) -> np.ndarray:
        """One for each group."""
        # Below the floor, what is left of a log without noise is rounding.
        return np.add.reduceat(errors**2, self.starts) / self.sizes + 1e-10 * self.variances

    def relative_error(self, simulation: Simulation) -> float:
        """The geometric mean of the groups' root mean squares, over their outputs' spreads."""
        return float(np.exp((self.of(simulation) - np.log(self.variances).mean()) / 2))

    def of(self, simulation: Simulation) -> float:
        """The criterion; infinite for a model that diverges."""
        value = np.log(self.mean_squares(self.errors(simulation))).mean()
        return float(value) if np.isfinite(value) else np.inf

    def linearized(self, structure: Structure, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
        """The errors and their Jacobian, weighted so that least squares lowers the criterion."""
        errors, step = self.errors(structure(numbers)), 1e-7
        moved = [self.errors(structure(numbers + change)) for change in step * np.eye(len(numbers))]
        weights = np.repeat((self.mean_squares(errors) * self.sizes) ** -0.5, self.sizes)
        return errors * weights, np.nan_to_num((np.array(moved) - errors) * (weights / step)).T


def folds(log: Log) -> list[tuple[Criterion, Criterion]]:
    """For each of a few blocks of steps, the criterion outside it and the one within it."""
    predicted = Criterion(log).groups[0][2]
    count = int(np.clip(len(predicted) // (2 * WARMUP), 2, N_FOLDS))
    edges = np.quantile(predicted, np.arange(1, count) / count)
    blocks = np.searchsorted(edges, np.arange(len(log.filled)))
    return [(Criterion(log, blocks != k), Criterion(log, blocks == k)) for k in range(count)]


@np.errstate(all="ignore")
def minimize(
    criterion: Criterion, structure: Structure, numbers: np.ndarray, n_steps: int
) -> tuple[np.ndarray, float]:
    """Levenberg-Marquardt, reweighted at each step. Returns the numbers and the criterion."""
    value, damping = criterion.of(structure(numbers)), 1.0
    for _ in range(n_steps if np.isfinite(value) else 0):
        errors, jacobian = criterion.linearized(structure, numbers)
        curvatures, axes = np.linalg.eigh(jacobian.T @ jacobian)
        slopes, before = errors @ jacobian @ axes, value
        for _ in range(16):
            trial = numbers - axes @ (slopes / (curvatures.clip(0) + damping))
            if (reached := criterion.of(structure(trial))) < value:
                numbers, value, damping = trial, reached, max(damping / 6, 1e-6)
                break
            damping *= 5
        if before - value < 2e-4:
            break
    return numbers, value


@np.errstate(all="ignore")
def plausible_numbers(
    criterion: Criterion, structure: Structure, numbers: np.ndarray, n_pairs: int
) -> Iterator[np.ndarray]:
    """Numbers that another log of the same plant might have given, in opposite pairs.

    This is the wild bootstrap of one Gauss-Newton step, over blocks of steps because neighbouring
    errors are alike. A draw is shortened until the log does not contradict it.
    """
    errors, jacobian = criterion.linearized(structure, numbers)
    times = np.concatenate([targets for *_, targets in criterion.groups])
    blocks = np.searchsorted(np.quantile(times, np.arange(1, N_BLOCKS) / N_BLOCKS), times)
    curvature = jacobian.T @ jacobian + 1e-2 * np.eye(len(numbers))
    least = criterion.of(structure(numbers))
    for signs in hadamard(16)[3 : 3 + 3 * n_pairs : 3, :N_BLOCKS]:
        change = np.linalg.solve(curvature, (signs[blocks] * errors) @ jacobian)
        expected = np.sum((jacobian @ change) ** 2) / len(criterion.groups)
        for side in (change, -change):
            trials = (numbers + side / 2**halvings for halvings in range(12))
            fitting = (t for t in trials if criterion.of(structure(t)) <= least + 2 * expected)
            yield next(fitting, numbers)
