"""A stable linear model of unknown structure, for a log scaled to mean 0 and deviation 1."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import block_diag, null_space
from scipy.stats import gmean

from estimators.control.identification.kalman import linear_response
from estimators.control.identification.log import Log, interpolated
from estimators.control.identification.prediction_error import Criterion, Simulation, minimize

#: "auto" tries up to this many states beyond the outputs.
MOST_HIDDEN = 7
#: A further state must lower the held-out error by this share.
WORTHWHILE = 0.01


class StateSpace(NamedTuple):
    """``x' = A x + B u + G w`` and ``y = C x + offset + exp(log_noise) v``, for unit noises."""

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    G: np.ndarray
    offset: np.ndarray
    log_noise: np.ndarray

    def simulation(self, log: Log) -> Simulation:
        states = linear_response(np.ascontiguousarray(self.A), log.inputs @ self.B.T)
        noise = self.G @ self.G.T, np.exp(2 * self.log_noise.clip(-12, 3))
        outputs = states @ self.C.T + self.offset
        return Simulation(states, outputs, self.A, self.C, *noise, 25 * np.eye(len(self.A)))

    def stable(self, log: Log) -> StateSpace:
        """With no time constant above ten times the log's length."""
        radius = np.abs(np.linalg.eigvals(np.nan_to_num(self.A))).max()
        return self._replace(A=self.A / max(1.0, radius / (1 - 0.1 / len(log.inputs))))

    def transformed(self, T: np.ndarray) -> StateSpace:
        """The same model over the state ``T x``."""
        inverse = np.linalg.inv(T)
        return self._replace(A=T @ self.A @ inverse, B=T @ self.B, C=self.C @ inverse, G=T @ self.G)

    def estimates(self, log: Log) -> np.ndarray:
        """The filtered states."""
        simulation = self.simulation(log)
        return simulation.states + simulation.corrections(log)

    def whitened(self, log: Log) -> StateSpace:
        """Over states that are uncorrelated and of unit size in the log."""
        states = self.estimates(log)
        sizes, axes = np.linalg.eigh(states.T @ states / len(states))
        return self.transformed((axes / np.sqrt(sizes + 1e-6 * sizes[-1])).T)


class Neighbourhood:
    """The models around one, without the directions that only change the state's basis.

    These are McKelvey and Helmersson's data-driven local coordinates.
    """

    def __init__(self, centre: StateSpace, log: Log) -> None:
        self.centre, self.log, n = centre, log, len(centre.A)
        A, B, C, G, *others = centre
        bases = [
            _flat([X @ A - A @ X, X @ B, -C @ X, X @ G, *map(np.zeros_like, others)])
            for X in np.eye(n * n).reshape(-1, n, n)
        ]
        self.directions = null_space(np.array(bases))
        self.origin = np.zeros(self.directions.shape[1])
        self.ends = np.cumsum([part.size for part in centre])[:-1]

    def model(self, numbers: np.ndarray) -> StateSpace:
        pairs = zip(self.centre, np.split(self.directions @ numbers, self.ends), strict=True)
        moved = StateSpace(*(part + change.reshape(part.shape) for part, change in pairs))
        return moved.stable(self.log)

    def __call__(self, numbers: np.ndarray) -> Simulation:
        return self.model(numbers).simulation(self.log)


def fit_linear(
    log: Log, order: int | None, splits: list[tuple[Criterion, Criterion]]
) -> tuple[StateSpace, dict[int, float]]:
    """The model of this order or of the best one, and each order's cross-validated error."""
    best, recent = log.outputs.shape[1], splits[0][0].log
    trainings = [Criterion(recent), *(training for training, _ in splits)]
    # For each order, the model of all the recent steps and then that of each fold.
    models: dict[int, list[StateSpace]] = {}
    errors: dict[int, float] = {}
    for n in range(best, (order or best + MOST_HIDDEN) + 1):
        start, simpler = _subspace_estimate(recent, n), models.get(n - 1, [None] * len(trainings))
        models[n] = [_fitted(start, *pair) for pair in zip(simpler, trainings, strict=True)]
        pairs = zip(models[n][1:], splits, strict=True)
        errors[n] = gmean(
            [held_out.relative_error(m.simulation(recent)) for m, (_, held_out) in pairs]
        )
        if order or errors[n] < (1 - WORTHWHILE) * errors[best]:
            best = n
        elif n >= best + 2:
            break
    whole = Criterion(log)
    leader = min(models[best], key=lambda model: whole.of(model.simulation(log)))
    return _refined(leader, whole, 30)[0].whitened(log), errors


def _fitted(start: StateSpace, simpler: StateSpace | None, criterion: Criterion) -> StateSpace:
    """From `start`, or from the model with one state less, whichever promises more."""
    starts = [start] if simpler is None else [start, _with_slow_state(simpler, criterion.log)]
    leader = min((_refined(model, criterion, 4) for model in starts), key=lambda pair: pair[1])
    return _refined(leader[0], criterion, 12)[0]


def _refined(model: StateSpace, criterion: Criterion, n_steps: int) -> tuple[StateSpace, float]:
    around = Neighbourhood(model.stable(criterion.log).whitened(criterion.log), criterion.log)
    numbers, value = minimize(criterion, around, around.origin, n_steps)
    return around.model(numbers), value


def _subspace_estimate(log: Log, n: int) -> StateSpace:
    """N4SID: the states are what the past says of future outputs, beside the future inputs."""
    y, u = interpolated(log.outputs), log.inputs
    p, width = y.shape[1], y.shape[1] + u.shape[1]
    lags = max(int(np.clip(len(y) // (12 * width), 2, 16)), n // p + 1)
    windows = sliding_window_view(np.hstack([y, u]), 2 * lags, axis=0)
    past, ahead, applied = (
        block.reshape(len(windows), -1)
        for block in (windows[..., :lags], windows[:, :p, lags:], windows[:, p:, lags:])
    )
    foreseen = past @ _regression(np.hstack([past, applied]), ahead)[0][: past.shape[1]]
    x = np.linalg.svd(foreseen, full_matrices=False)[0][:, :n] * np.sqrt(len(past))
    y, u = y[lags : lags + len(x)], u[lags : lags + len(x)]
    transition, shocks = _regression(np.hstack([x, u])[:-1], x[1:])
    reading, noise = _regression(x, y)
    _, sizes, axes = np.linalg.svd(shocks / np.sqrt(len(x)), full_matrices=False)
    G = axes[:p].T * sizes[:p] / 2
    A, B = transition[:n].T, transition[n:].T
    return StateSpace(A, B, reading.T, G, np.zeros(p), np.log(noise.std(0) + 1e-4))


def _with_slow_state(model: StateSpace, log: Log) -> StateSpace:
    """`model` and a further state, as yet nearly unseen, of the kind that short windows miss."""
    rate, rng = min(10 / len(log.inputs), 0.1), np.random.default_rng(len(model.A))
    A, B, C, G = model[:4]
    return model._replace(
        A=block_diag(A, 1 - rate),
        B=np.vstack([B, rate * B[np.abs(C).sum(0).argmax()] / np.abs(B).max()]),
        C=np.hstack([C, np.full((len(C), 1), 0.05)]),
        G=np.vstack([G, 0.1 * G.std() * rng.normal(size=G.shape[1])]),
    )


def _regression(X: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients under a slight ridge, and the residuals."""
    coefficients = np.linalg.solve(X.T @ X + 1e-6 * len(X) * np.eye(X.shape[1]), X.T @ Y)
    return coefficients, Y - X @ coefficients


def _flat(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([part.ravel() for part in parts])
