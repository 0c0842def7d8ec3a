"""Ridge regression, with its penalty and each feature's relevance chosen by cross-validation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimators.task.forecast.design import DesignMatrix

#: Beside features of variance 1. The largest leaves a constant forecast.
PENALTIES = np.append(np.logspace(-11, 3, 29), np.inf)
#: Rows are summed this many at a time, which keeps their copies in the processor's cache.
CHUNK_ROWS = 2048


class Moments(NamedTuple):
    """Weighted means, and mean products about them, of features ``x`` and targets ``y``."""

    x: np.ndarray
    y: np.ndarray
    xx: np.ndarray
    xy: np.ndarray
    yy: float

    @classmethod
    def of(cls, design: DesignMatrix, rows: np.ndarray, about: Moments | None = None) -> Moments:
        """Of those rows; with `about`, the products are taken about its means."""
        x, y = design.features, design.targets
        share = design.weights[rows] / design.weights[rows].sum()
        if about is None:
            everywhere = np.bincount(rows, share, len(x))
            centre_x, centre_y = everywhere @ x, everywhere @ y
        else:
            centre_x, centre_y = about[:2]
        xx, xy, yy = np.zeros((x.shape[1],) * 2), np.zeros((x.shape[1], y.shape[1])), 0.0
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            some, root = rows[chunk], np.sqrt(share[chunk, None])
            a, b = (x[some] - centre_x) * root, (y[some] - centre_y) * root
            xx, xy, yy = xx + a.T @ a, xy + a.T @ b, yy + float(np.vdot(b, b))
        return cls(centre_x, centre_y, xx, xy, yy)


class Path:
    """The solutions ``B(a) = argmin mean |y - x B|^2 + a |B / relevance|^2`` for all penalties a.

    With ``xx = V diag(e) V'`` in the scaled features, ``B(a) = V diag(1 / (e + a)) V' xy``.
    """

    def __init__(self, moments: Moments, relevance: np.ndarray) -> None:
        variances, axes = np.linalg.eigh(moments.xx * relevance * relevance[:, None])
        # A direction that never varied says nothing, and must not amplify later noise.
        varies = variances > 1e-13 * variances[-1]
        self.variances, self.axes = variances[varies], axes[:, varies] * relevance[:, None]
        self.loadings = self.axes.T @ moments.xy

    def coefficients(self, penalty: float) -> np.ndarray:
        """Of shape (features, targets)."""
        return self.axes @ (self.loadings / (self.variances + penalty)[:, None])

    def losses(self, judged: Moments) -> np.ndarray:
        """The mean squared error on other rows, for each of `PENALTIES`."""
        gains = 1 / (self.variances + PENALTIES[:, None])
        square = (self.axes.T @ judged.xx @ self.axes) * (self.loadings @ self.loadings.T)
        cross = (self.loadings * (self.axes.T @ judged.xy)).sum(1)
        return judged.yy - 2 * gains @ cross + (gains @ square * gains).sum(1)


@dataclass(frozen=True, eq=False)
class Ridge:
    """One model for each entry of ``design.fitted``."""

    coefficients: list[np.ndarray]
    intercepts: list[np.ndarray]
    relevances: list[np.ndarray]
    design: DesignMatrix

    def predict(self, model: int, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """One model's estimates for those rows of the design."""
        return self.design.features[rows] @ self.coefficients[model] + self.intercepts[model]


def fit_ridge(design: DesignMatrix, reweightings: int = 0, same_mean: bool = False) -> Ridge:
    """Adaptive ridge: each reweighting eases the penalty on features with large coefficients.

    That tends towards the group lasso, and is kept only while it lowers the held-out error. With
    `same_mean`, every fold's model passes through the mean of all rows.
    """
    fitted = [Moments.of(design, rows) for rows in design.fitted]
    judged = [Moments.of(design, rows, fitted[k]) for k, (_, rows) in enumerate(design.folds)]
    means = fitted[-1:] * len(fitted) if same_mean else fitted
    shares = np.array([design.weights[rows].sum() for _, rows in design.folds])
    relevances, best, least = [np.ones(design.features.shape[1])] * len(fitted), None, np.inf
    for _ in range(reweightings + 1):
        paths = [Path(*pair) for pair in zip(fitted, relevances, strict=True)]
        losses = shares @ [path.losses(rows) for path, rows in zip(paths, judged, strict=False)]
        if best is not None and losses.min() >= least:
            break
        # Among equal losses, as when the rows are too few to tell, the least penalty wins.
        slopes = [path.coefficients(PENALTIES[losses.argmin()]) for path in paths]
        intercepts = [rows.y - rows.x @ slope for rows, slope in zip(means, slopes, strict=True)]
        best, least = Ridge(slopes, intercepts, relevances, design), losses.min()
        relevances = [_relevance(*pair) for pair in zip(slopes, relevances, strict=True)]
    assert best is not None
    return best


def _relevance(coefficients: np.ndarray, previous: np.ndarray) -> np.ndarray:
    squares = np.linalg.norm(coefficients, axis=1) * previous
    return np.sqrt(squares / squares.mean()) if squares.any() else previous
