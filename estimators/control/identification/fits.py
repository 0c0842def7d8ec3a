"""The two kinds of fit, and what each finds in the log's own units."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import null_space
from scipy.stats import gmean

from estimators.control.feedback.design import kalman_gain
from estimators.control.identification.grey_box import GreyBox
from estimators.control.identification.linear import Neighbourhood, StateSpace, fit_linear
from estimators.control.identification.log import Log, require_identifiable
from estimators.control.identification.prediction_error import (
    Criterion,
    Simulation,
    folds,
    minimize,
    plausible_numbers,
)
from estimators.training.report import Report
from ltof_gym.systems import ControlSystem

N_PAIRS = 4
#: The order is chosen on at most this many of the latest steps.
SELECTION_STEPS = 3_000
METRIC = "error of predictions in held-out blocks of the log, over the outputs' spread"


@dataclass
class Fit:
    """A plant's numbers, `others` that fit the log too, and its noise as in `IdentifiedSystem`.

    The state's mean and covariance are the prior from which a free run warms up.
    """

    parameters: dict[str, Any]
    others: list[dict[str, Any]]
    report: Report
    state_mean: np.ndarray
    state_covariance: np.ndarray
    process_noise: np.ndarray
    process_covariance: np.ndarray
    measurement_noise: np.ndarray


def fit_black_box(log: Log, order: int | None) -> Fit:
    """A linear model whose first states are the outputs."""
    mean, spread = np.nanmean(log.outputs, 0), np.nanstd(log.outputs, 0)
    input_mean, input_spread = log.inputs.mean(0), log.inputs.std(0)
    scaled = log._replace(
        outputs=(log.outputs - mean) / spread, inputs=(log.inputs - input_mean) / input_spread
    )
    splits = folds(scaled.part(slice(-SELECTION_STEPS, None)))
    best, errors = fit_linear(scaled, order, splits)
    if np.linalg.cond(best.C) > 1e6:
        raise ValueError("One of the outputs follows from the others. Leave it out.")
    # The states are white, so these hidden ones are uncorrelated with the outputs.
    hidden = null_space(best.C).T

    def coordinates(model: StateSpace) -> tuple[np.ndarray, np.ndarray]:
        """``T`` and ``shift``, such that the plant's state is ``T x + shift``."""
        T = np.vstack([spread[:, None] * model.C, hidden])
        return T, np.pad(mean + spread * model.offset, (0, len(hidden)))

    def matrices(model: StateSpace) -> dict[str, np.ndarray]:
        T, shift = coordinates(model)
        A, B = model.transformed(T).A, T @ model.B / input_spread
        return {"A": A, "B": B, "offset": shift - A @ shift - B @ input_mean}

    around, (T, shift) = Neighbourhood(best, scaled), coordinates(best)
    others = plausible_numbers(Criterion(scaled), around, around.origin, N_PAIRS)
    run, parameters = best.simulation(scaled), matrices(best)
    x, C = run.states @ T.T + shift, np.eye(len(mean), len(T))
    noise = T @ run.Q @ T.T, run.R * spread**2, T @ run.prior @ T.T
    run = Simulation(x, x @ C.T, parameters["A"], C, *noise)
    figures = {f"order {n}": error for n, error in errors.items()}
    report = Report(METRIC, figures | _persistence(splits), f"order {len(T)}")
    return Fit(parameters, [matrices(around.model(n)) for n in others], report, *_noise(run, log))


def fit_grey_box(
    log: Log,
    build: Callable[..., ControlSystem],
    initial: Mapping[str, float],
    outputs: Sequence[str],
    inputs: Sequence[str],
) -> Fit:
    """The numbers of the plant that `build` makes."""
    # The model's own structure may fix the effect of a disturbance that the log can't show.
    action_names = build(**initial).action_names
    actions = [i for i, name in enumerate(inputs) if name in action_names]
    only_actions = log._replace(inputs=log.inputs[:, actions])
    require_identifiable(only_actions, outputs, [inputs[i] for i in actions])
    box, whole = GreyBox(build, initial, outputs, inputs, log), Criterion(log)
    # Few numbers leave little to choose, so one held-out block is enough to judge them.
    training, held_out = split = folds(log)[-1]
    early = box.fitted(training)
    candidates = {"fitted": early, "initial numbers": box.origin}
    figures = {name: held_out.relative_error(box(numbers)) for name, numbers in candidates.items()}
    numbers = minimize(whole, box, early, 40)[0]
    others = [box.parameters(other) for other in plausible_numbers(whole, box, numbers, N_PAIRS)]
    report = Report(METRIC, figures | _persistence([split]), "fitted")
    return Fit(box.parameters(numbers), others, report, *_noise(box(numbers), log))


def _noise(run: Simulation, log: Log) -> tuple[np.ndarray, ...]:
    """The last five fields of `Fit`."""
    corrections = run.corrections(log)
    innovations = (log.outputs - run.outputs)[1:] - corrections[:-1] @ (run.C @ run.A).T
    gain, covariance = kalman_gain(run.A, run.C, run.Q, run.R)
    # Predictions depend only on the ratio of the two noises. Their size is that of the errors.
    seen = 1.48 * np.nanmedian(np.abs(innovations), 0) + 1e-6 * np.nanstd(log.outputs, 0)
    size = np.mean(seen**2 / np.diag(covariance))
    jumps = np.sqrt(size * np.diag(gain @ covariance @ gain.T))
    x = run.states + corrections
    prior = 4 * np.atleast_2d(np.cov(x.T)) + size * run.Q
    return x.mean(0), prior, jumps, size * run.Q, np.sqrt(size * run.R)


def _persistence(splits: list[tuple[Criterion, Criterion]]) -> dict[str, float]:
    """The held-out error of predicting that each reading stays as it is."""
    outputs = splits[0][0].log.outputs
    still, same, spread = np.zeros(outputs.shape), np.eye(outputs.shape[1]), np.nanvar(outputs, 0)
    walk = Simulation(still, still, same, same, same * spread, 1e-9 * spread, 1e3 * same * spread)
    return {"last reading": gmean([held_out.relative_error(walk) for _, held_out in splits])}
