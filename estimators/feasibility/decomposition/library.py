"""Solved first stages for varied forecasts, from which a new row's search starts."""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import RidgeCV

from estimators.feasibility.decomposition.l_shaped import Decomposition, LShaped
from estimators.task.task import Task
from estimators.training.networks import spread
from ltof_gym._core.parallel import progress

#: The search for a new plan starts from the cuts at this many others.
STARTING_PLANS = 6
#: The training rows that set how far a forecast may lie from the library.
MAX_COVERED_ROWS = 4096


@dataclass(eq=False)
class PlanLibrary:
    """Forecasts are compared by the plans that a ridge regression guesses for them.

    Parameters that change no decision therefore don't count. A forecast is a row of the unknown
    parameters' spreads and then all parameters' means.

    Attributes
    ----------
    plans, guesses : ndarray of shape (count, n_variables)
        Solved first stages, and the guess for the forecast of each.
    weights, offset : ndarray
        The guess is ``forecast @ weights + offset``.
    sizes : ndarray of shape (n_variables,)
        The unit of each variable in a distance.
    radius : float
        The farthest that a training row's guess lies from its nearest one in `guesses`.
    """

    plans: np.ndarray
    guesses: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    sizes: np.ndarray
    radius: float = 0.0

    def nearest(self, guess: np.ndarray) -> tuple[np.ndarray, float]:
        """The plans from the nearest to the farthest, and the distance to the first."""
        distances = np.linalg.norm((self.guesses - guess) / self.sizes, axis=1)
        return self.plans[np.argsort(distances, kind="stable")], distances.min()


def solve_library(
    task: Task, method: LShaped, forecasts: np.ndarray, count: int, gap: float
) -> PlanLibrary:
    """Solve up to `count` of the training rows' `forecasts`, each from its neighbors' plans."""
    centre, scale = forecasts.mean(0), spread(task.y)
    scale = np.concatenate([scale[: task.problem.n_unknown], scale])
    inputs, training = (forecasts - centre) / scale, np.unique(task.indices[0])
    rows: list[int] = []
    found: list[np.ndarray] = []
    for row in progress(training[_varied(inputs[training], count, task.rng)], "solving plans"):
        if found and task.is_late():
            break
        nearest = np.argsort(np.linalg.norm(inputs[rows] - inputs[row], axis=1))[:STARTING_PLANS]
        points = np.array([found[index] for index in nearest]) if found else task.units.optima[:1]
        search = Decomposition(method, forecasts[row])
        search.improve(points, gap, within=True)
        search.improve(points, gap, within=False, exact=True)
        if search.cost < np.inf:
            rows.append(row)
            found.append(search.best)
    if not found:
        raise ValueError("No first stage was found for any training row. Check its constraints.")

    plans, sizes = np.array(found), method.sizes
    weights, offset = np.zeros((len(scale), len(sizes))), plans.mean(0)
    if len(plans) > 2:
        ridge = RidgeCV(np.logspace(-2, 4, 13)).fit(inputs[rows], plans / sizes)
        weights = ridge.coef_.T.reshape(weights.shape) * sizes / scale[:, None]
        offset = ridge.intercept_ * sizes - centre @ weights
    guesses = forecasts @ weights + offset
    library = PlanLibrary(plans, guesses[rows], weights, offset, sizes)
    covered = guesses[training[:: 1 + len(training) // MAX_COVERED_ROWS]]
    library.radius = float(max(library.nearest(guess)[1] for guess in covered))
    return library


def _varied(inputs: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` distinct rows: by turns a random one, and the farthest from those before.

    The first kind covers what is common, and the second the extremes.
    """
    distances, chosen = np.full(len(inputs), np.inf), []
    for turn in range(count):
        if not len(left := np.flatnonzero(distances)):
            break
        chosen.append(distances.argmax() if turn % 2 else rng.choice(left))
        distances = np.minimum(distances, np.linalg.norm(inputs - inputs[chosen[-1]], axis=1))
    return np.array(chosen)
