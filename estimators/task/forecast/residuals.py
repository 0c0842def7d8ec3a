"""What the ridge regression leaves for the nonlinear models to explain."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from sklearn.utils.extmath import randomized_svd
from torch import nn

from estimators.task.forecast.ridge import Ridge

#: Wider targets are reduced to this many principal components.
MAX_RANK = 128


class Member(NamedTuple):
    """A fitted nonlinear model, whose output is ``body(features) @ readout + offset``.

    Like `held_out`, that output is in the coordinates of `Residuals`.
    """

    name: str
    held_out: np.ndarray
    body: nn.Module
    readout: np.ndarray
    offset: np.ndarray


class Residuals:
    """The errors of each member's own ridge, along their principal axes and of mean square 1.

    Attributes
    ----------
    values : ndarray of shape (members, rows, rank)
    held_out : ndarray of shape (judged rows, rank)
    axes : ndarray of shape (rank, targets)
        Maps those back to the design's targets.
    """

    def __init__(self, ridge: Ridge, errors: np.ndarray) -> None:
        """`errors` are the ridge's on the judged rows."""
        self.ridge, design = ridge, ridge.design
        self.design, self.weights = design, design.weights[design.judged]
        if errors.shape[1] > MAX_RANK:
            axes = randomized_svd(errors, MAX_RANK, n_iter=2, random_state=0)[2]
        else:
            axes = np.linalg.eigh(errors.T @ errors)[1].T[::-1]
        size = np.sqrt(np.mean((errors @ axes.T) ** 2))
        self.axes, self.held_out = size * axes, errors @ axes.T / size
        self.values = np.array(
            [(design.targets - ridge.predict(k)) @ axes.T / size for k in design.members],
            np.float32,
        )

    def blend(self, estimates: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The non-negative weights that best combine held-out `estimates`, and each row's loss."""
        root, shares = np.sqrt(self.weights)[:, None], np.zeros(len(estimates))
        left = self.held_out * root
        if estimates:
            columns = np.array([(estimate * root).ravel() for estimate in estimates])
            # The normal equations, through their square root, spare a pass over all rows.
            variances, axes = np.linalg.eigh(columns @ columns.T)
            sizes = np.sqrt(variances.clip(1e-12))
            shares = nnls(sizes[:, None] * axes.T, axes.T @ (columns @ left.ravel()) / sizes)[0]
            left = left - (shares @ columns).reshape(left.shape)
        return shares, np.einsum("ij,ij->i", left, left)
