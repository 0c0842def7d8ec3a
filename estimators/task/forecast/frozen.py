"""Features that have stopped changing, as a dead sensor's do once its last value is carried on."""

from dataclasses import replace

import numpy as np

from estimators.task.forecast.blend import Inputs
from estimators.task.forecast.ridge import fit_ridge

#: A shorter run of equal values may be chance, and is too short to judge a model on.
MIN_RUN = 20


def frozen_runs(X: np.ndarray) -> np.ndarray:
    """For each column that used to change in most rows, how many rows ago it stopped; else 0."""
    if len(X) <= MIN_RUN or not (X[-MIN_RUN:] == X[-1]).all(0).any():
        return np.zeros(X.shape[1], int)
    changes = X[1:] != X[:-1]
    runs = changes[::-1].argmax(0)
    return runs * ((runs >= MIN_RUN) & (2 * changes.sum(0) > len(changes) - runs))


def error_since(inputs: Inputs, targets: np.ndarray, run: int) -> float:
    """A ridge's squared error on the later half of the last `run` rows, from the rows before."""
    past, future = np.split(np.arange(len(targets)), [len(targets) - run // 2])
    design = replace(inputs, folds=[(past, future)]).design(targets)[0]
    errors = design.targets[design.judged] - design.out_of_fold(fit_ridge(design).predict)
    return float(design.weights[design.judged] @ np.square(errors).mean(1))
