"""What the ridge regression leaves for the nonlinear models to explain."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from sklearn.utils.extmath import randomized_svd
from torch import nn

from estimators.task.forecast.design import affine
from estimators.task.forecast.items import Contrasts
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

    def __init__(self, ridge: Ridge, errors: np.ndarray, n_items: int) -> None:
        """`errors` are the ridge's on the judged rows, of which `n_items` make one row of `X`."""
        self.n_items = n_items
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

    def parts(self, estimate: np.ndarray) -> list[np.ndarray]:
        """What gets a weight of its own: for items, their row's mean and their contrasts with it.

        A model has far fewer rows than items to learn from, so it overfits the means first.
        """
        if self.n_items == 1:
            return [estimate]
        means = estimate.reshape(-1, self.n_items).mean(1).repeat(self.n_items)[:, None]
        return [means, estimate - means]

    def term(self, member: Member, shares: np.ndarray) -> nn.Module:
        """The module from features to the design's targets, with those weights on its `parts`."""
        axes = self.axes * (shares[0] if self.n_items == 1 else 1.0)
        readout = affine((member.readout @ axes).astype(np.float32), member.offset @ axes)
        if self.n_items == 1:
            return nn.Sequential(member.body, readout)
        only, weights = np.zeros(1, int), np.array([[shares[0]], [shares[1] - shares[0]]])
        contrasts = Contrasts(self.n_items, only, only, only[:0])
        return nn.Sequential(member.body, readout, contrasts, affine(weights))

    def blend(self, estimates: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The best non-negative weights on the `parts` of each estimate, and each row's loss."""
        root, shares = np.sqrt(self.weights)[:, None], np.zeros((0, 0))
        left = self.held_out * root
        if estimates:
            columns = np.array([(part * root).ravel() for e in estimates for part in self.parts(e)])
            # The normal equations, through their square root, spare a pass over all rows.
            variances, axes = np.linalg.eigh(columns @ columns.T)
            sizes = np.sqrt(variances.clip(1e-12))
            shares = nnls(sizes[:, None] * axes.T, axes.T @ (columns @ left.ravel()) / sizes)[0]
            left = left - (shares @ columns).reshape(left.shape)
            shares = shares.reshape(len(estimates), -1)
        return shares, np.einsum("ij,ij->i", left, left)
