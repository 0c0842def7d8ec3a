"""The interface of a feasibility layer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from estimators.task.task import Task
from ltof_gym.structure import LinearConstraints


class Outcome(IntEnum):
    """How a row's decision came about. `Decisions.status` holds the names in lower case."""

    NETWORK = 0
    RESTORED = 1
    SOLVER = 2
    FALLBACK = 3
    UNCHECKED = 4
    FAILED = 5


class Proposal(NamedTuple):
    """What the tensor code found for some rows: `x` from `Layer.forward`, which was given `raw`."""

    x: np.ndarray
    raw: np.ndarray
    params: np.ndarray | None


class Restored(NamedTuple):
    """Decisions, NaN in a row that failed, and an `Outcome` for each row."""

    x: np.ndarray
    outcome: np.ndarray


class Layer(nn.Module):
    """A fitted map from raw decisions to feasible ones, in two parts.

    `forward` is tensor code, which is compiled and exported with the network. `restore` then
    runs in NumPy, unless the layer is `exact`. This base class moves nothing in `forward`, and
    gives every infeasible row to the solver.

    Only the constraints that hold no unknown parameter apply. `params` is `None` where no
    parameter is known. Otherwise it holds whole rows, with a stand-in for the unknown ones.

    Parameters
    ----------
    task : Task

    Attributes
    ----------
    exact : bool
        Whether `forward` alone meets every constraint that applies, so `restore` is skipped.
    reads_estimate : bool
        Whether `restore` wants the estimate of the unknown parameters in `params`.
    rounds : bool
        Whether `rounded` and `relaxed` split the layer into its integer and continuous parts.
    optimizes : bool
        Whether `optimize` finds good decisions much faster than the reference solver.
    n_context : int
        How many columns the method's module appends to each raw decision, for `finish` to read.
    batch_size : int
        How many rows a training step can afford to `project`.

    Examples
    --------
    >>> class UnitBall(Layer):
    ...     exact = True
    ...     def forward(self, x, params):
    ...         return x / x.norm(dim=1, keepdim=True).clamp(min=1.0)
    """

    exact = False
    exact_outcome = Outcome.NETWORK
    reads_estimate = False
    rounds = False
    optimizes = False
    n_context = 0
    batch_size = 128

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.problem, self.known = task.problem, task.known
        # A stand-in for unknown parameters, in formulas whose kept columns ignore them.
        self.placeholder = task.y[:1].copy()
        self.applies = np.concatenate([*task.restorable, np.ones(task.problem.n_variables, bool)])

    @property
    def n_known(self) -> int:
        """How many parameters, at the end of a row, are known when deciding."""
        return self.problem.n_parameters if self.known else self.problem.n_known

    @property
    def reads_parameters(self) -> bool:
        """Whether `params` holds rows rather than `None`."""
        return self.known or self.n_known > 0

    @property
    def projects(self) -> bool:
        """Whether `project` gives the nearest feasible point, so that descent can rely on it."""
        return self.exact and not self.problem.integrality.any()

    @property
    def checks(self) -> bool:
        """Whether `enforce` and `holds` finish most rows in tensor code, without `restore`."""
        return False

    def visible[Rows: (np.ndarray, Tensor)](self, params: Rows) -> Rows | None:
        """The `params` argument for these rows of parameters."""
        return params if self.reads_parameters else None

    def forward(self, x: Tensor, params: Tensor | None) -> Tensor:
        """The layer's tensor code, for float64 rows."""
        return x

    def project(self, x: Tensor, params: Tensor | None) -> Tensor:
        """As much of the layer as is cheap enough for training. It carries no gradient."""
        with torch.no_grad():
            return self(x, params)

    def enforce(self, x: Tensor, params: Tensor | None) -> Tensor:
        """For a layer that `checks`: the projection of `forward`'s result, which may fail."""
        return x

    def holds(self, x: Tensor, params: Tensor | None) -> Tensor:
        """For a layer that `checks`: which rows, already within their bounds, are feasible."""
        raise NotImplementedError

    def rounded(self, x: Tensor) -> Tensor:
        """`x` with its integers rounded, by a step that carries a gradient."""
        return x

    def relaxed(self) -> Layer:
        """The layer of the same constraints without integrality."""
        return self

    def optimize(self, params: np.ndarray) -> Restored:
        """A good decision for each row of known or estimated parameters, with no network."""
        solution = self.problem.solve(params, cache=False)
        return Restored(solution.x, np.where(solution.solved, Outcome.SOLVER, Outcome.FAILED))

    def calibrated(self, task: Task, model: nn.Module) -> Layer:
        """The layer that `predict` uses, given the trained network from `X` to raw decisions."""
        return self

    def exported(self) -> Layer:
        """An equivalent layer for ONNX and C, if they can't hold this one's tensor code."""
        return self

    def shortcut(self) -> Callable[[np.ndarray], np.ndarray | None] | None:
        """A faster `finish` for one row, if there is one. It gives `None` for a hard row.

        It reads the fields of a `Proposal`, joined into one vector.
        """
        return None

    def finish(self, proposal: Proposal) -> Restored:
        """What `predict` calls after the tensor code. Override it to read the raw decisions."""
        return Restored(*self.restore(proposal.x, proposal.params))

    def restore(self, x: np.ndarray, params: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Feasible decisions, written into `x`: by `repair` if it can, otherwise by the solver."""
        outcome = np.full(len(x), Outcome.NETWORK, np.int8)
        rows = np.flatnonzero(self.infeasible(x, params))
        if len(rows):
            given = take(params, rows)
            repaired = self.repair(x[rows], given)
            feasible = ~self.infeasible(repaired, given)
            x[rows[feasible]], outcome[rows[feasible]] = repaired[feasible], Outcome.RESTORED
            self.ask_solver(x, params, rows[~feasible], outcome)
        return Restored(x, outcome)

    def repair(self, x: np.ndarray, params: np.ndarray | None) -> np.ndarray:
        """An attempt to make infeasible rows feasible without a solver; `restore` checks it."""
        return x

    def infeasible(self, x: np.ndarray, params: np.ndarray | None) -> np.ndarray:
        """Which rows miss a constraint that applies."""
        if params is None:
            params = np.broadcast_to(self.placeholder, (len(x), self.placeholder.shape[1]))
        finite = np.isfinite(x).all(1)
        x = np.where(finite[:, None], x, 0.0)
        with np.errstate(all="ignore"):
            violations = self.problem.cost_and_violations(x, params)[1]
        return ~finite | violations[:, self.applies].any(1)

    def ask_solver(
        self, x: np.ndarray, params: np.ndarray | None, rows: np.ndarray, outcome: np.ndarray
    ) -> None:
        """Replace `rows` of `x` by the solver's nearest feasible points, and note it."""
        if not len(rows):
            return
        given, start = take(params, rows), np.nan_to_num(x[rows])
        if given is None or self.known:
            nearest = self.problem.nearest(start, given)
        else:
            nearest = self.problem.nearest(start, known=given[:, self.problem.n_unknown :])
        solved = nearest.solved & ~self.infeasible(nearest.x, given)
        x[rows] = np.where(solved[:, None], nearest.x, np.nan)
        outcome[rows] = np.where(solved, Outcome.SOLVER, Outcome.FAILED)


class Feasibility(BaseEstimator, ABC):
    """A recipe for a `Layer`. Subclass it, and pass an instance as ``feasibility=``."""

    @abstractmethod
    def build(self, task: Task) -> Layer:
        """The layer for this task, or a `ValueError` if the problem lacks the structure."""


def take(params: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    """Those `rows` of the parameters, if there are any."""
    return None if params is None else params[rows]


def allowances(task: Task, rows: LinearConstraints) -> np.ndarray:
    """The violation of each linear row that tensor code accepts: well within the problem's own."""
    problem, units = task.problem, task.units
    if problem.has_absolute_tolerance:
        return np.full(len(rows), problem.tolerance)
    sizes = np.maximum(np.abs(units.centre), units.scale)
    return problem.tolerance / 100 * rows.term_sizes(sizes[None])[0]


def with_known(params: Tensor, rows: Tensor, n_known: int) -> Tensor:
    """Estimates or one stand-in row, with the known parameters from the last columns of `rows`."""
    unknown = params[:, : params.shape[1] - n_known].expand(len(rows), -1)
    return torch.cat([unknown, rows[:, rows.shape[1] - n_known :]], 1)
