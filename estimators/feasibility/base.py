"""The interface of a feasibility layer."""

from abc import ABC, abstractmethod
from enum import IntEnum

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from estimators.task.task import Task


class Outcome(IntEnum):
    """How a row's decision came about. `Decisions.status` holds the names in lower case."""

    NETWORK = 0
    RESTORED = 1
    SOLVER = 2
    FALLBACK = 3
    UNCHECKED = 4
    FAILED = 5


class Layer(nn.Module):
    """A fitted map from raw decisions to feasible ones, in two parts.

    `forward` is tensor code, which is compiled and exported with the network. `restore` then
    runs in NumPy, unless the layer is `exact`. `params` is `None` where they are unknown, and
    then only the constraints that hold no parameter apply.

    This base class moves nothing in `forward`, and gives every infeasible row to the solver.

    Attributes
    ----------
    exact : bool
        Whether `forward` alone meets every constraint that applies, so `restore` is skipped.
    reads_estimate : bool
        Whether `restore` wants an estimate of unknown parameters in place of `None`.
    batch_size : int
        How many rows a training step can afford to `project`.
    """

    exact = False
    exact_outcome = Outcome.NETWORK
    reads_estimate = False
    batch_size = 128

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.problem, self.known = task.problem, task.known
        # A stand-in for unknown parameters, in formulas whose kept columns ignore them.
        self.placeholder = task.y[:1].copy()
        self.applies = np.concatenate([*task.restorable, np.ones(task.problem.n_variables, bool)])

    def forward(self, x: Tensor, params: Tensor | None) -> Tensor:
        return x

    def project(self, x: Tensor, params: Tensor | None) -> Tensor:
        """As much of the layer as is cheap enough for training. It carries no gradient."""
        with torch.no_grad():
            return self(x, params)

    def repair(self, x: np.ndarray, params: np.ndarray | None) -> np.ndarray:
        """An attempt to make infeasible rows feasible without a solver; `restore` checks it."""
        return x

    def infeasible(self, x: np.ndarray, params: np.ndarray | None) -> np.ndarray:
        """Which rows miss a constraint that applies."""
        if params is None:
            params = np.broadcast_to(self.placeholder, (len(x), self.placeholder.shape[1]))
        sound = np.isfinite(x).all(1)
        x = np.where(sound[:, None], x, 0.0)
        with np.errstate(all="ignore"):
            violations = self.problem.cost_and_violations(x, params)[1]
        return ~sound | (violations[:, self.applies].max(1) > self.problem.tolerance)

    def restore(self, x: np.ndarray, params: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Feasible decisions, written into `x`, and an `Outcome` a row. A failed row is NaN."""
        outcome = np.full(len(x), Outcome.NETWORK, np.int8)
        rows = np.flatnonzero(self.infeasible(x, params))
        if len(rows):
            given = take(params, rows)
            repaired = self.repair(x[rows], given)
            mended = ~self.infeasible(repaired, given)
            x[rows[mended]], outcome[rows[mended]] = repaired[mended], Outcome.RESTORED
            self.ask_solver(x, params, rows[~mended], outcome)
        return x, outcome

    def ask_solver(
        self, x: np.ndarray, params: np.ndarray | None, rows: np.ndarray, outcome: np.ndarray
    ) -> None:
        """Replace `rows` of `x` by the solver's nearest feasible points, and note it."""
        if not len(rows):
            return
        given = take(params, rows) if self.known else None
        nearest = self.problem.nearest(np.nan_to_num(x[rows]), given)
        solved = nearest.solved & ~self.infeasible(nearest.x, given)
        x[rows] = np.where(solved[:, None], nearest.x, np.nan)
        outcome[rows] = np.where(solved, Outcome.SOLVER, Outcome.FAILED)


class Feasibility(BaseEstimator, ABC):
    """A recipe for a `Layer`. Subclass it, and pass an instance as ``feasibility=``."""

    @abstractmethod
    def build(self, task: Task) -> Layer:
        """The layer for this task, or a `ValueError` if the problem lacks the structure."""


def take(params: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    """Those `rows` of the parameters, if they are known."""
    return None if params is None else params[rows]
