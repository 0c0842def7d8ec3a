"""What a method or a feasibility layer is given in `fit`."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from estimators.task.folds import Fold, last_block, make_folds, resampled
from estimators.task.networks import ScaledNetwork, build_network, input_scaling, outputs_of
from estimators.task.units import SOLVED_ROWS, Units, measure_units
from estimators.training.learner import Learner, Schedule
from estimators.training.loop import History, train
from estimators.training.networks import Standardize
from ltof_gym import ops
from ltof_gym.metrics import violation_prices
from ltof_gym.problems import Problem
from ltof_gym.problems.base import Evaluation
from ltof_gym.solvers.polyhedron import Polyhedron

MIN_EPOCHS, MAX_EPOCHS = 4, 200
#: With weights, `Task.split` holds a row of average weight this many times.
COPIES = 4
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Task:
    """A problem, its data and the estimator's settings, with helpers that train on them.

    It lives only as long as `fit`, and its fields never change: ``dataclasses.replace`` makes a
    variant, which adds to the same `history`, `networks` and `findings`. Tensors in the problem's
    own units are float64.

    Attributes
    ----------
    problem : Problem
        The first stage, where the user's problem has recourse.
    X : ndarray of shape (rows, n_inputs)
        The features as finite numbers, in the user's order of rows, then the known parameters.
    y : ndarray of shape (rows, n_parameters)
        The true parameters, unknown and then known.
    known : bool
        Whether `predict` will see every parameter. `X` then equals `y`.
    rng : Generator
        The source of randomness beside torch's, which is seeded too.
    history, networks, findings
        What `train`, `network` and `report` have recorded. On a warm start, `networks` begins
        with the last fit's.
    sample_weight : ndarray of shape (rows,) or None
    feature_names : list of str or None
        The names of the columns of `X`, if it came from a table.
    n_item_features : int
        If not 0, `X` holds this many features for each unknown parameter in turn.
    deadline : float
        When `max_seconds` runs out, on ``time.perf_counter``.
    network_recipe, rounding, forecaster, target_gap, cv, validation_fraction, epochs, \
batch_size, learning_rate, callbacks, device, n_jobs
        The estimator's arguments; the first is its `network`.

    Examples
    --------
    >>> from ltof_gym.datasets import make_portfolio
    >>> problem, X, y = make_portfolio(n_samples=50, n_assets=4, random_state=0)
    >>> task = Task(problem, X, y, known=False, rng=np.random.default_rng(0))
    >>> task.indices[1]
    array([45, 46, 47, 48, 49])
    """

    problem: Problem
    X: np.ndarray
    y: np.ndarray
    known: bool
    rng: np.random.Generator
    history: History = field(default_factory=History)
    networks: dict[str, ScaledNetwork] = field(default_factory=dict)
    findings: dict[str, Any] = field(default_factory=dict)
    sample_weight: np.ndarray | None = None
    feature_names: list[str] | None = None
    n_item_features: int = 0
    deadline: float = math.inf
    network_recipe: Any = None
    rounding: Any = "auto"
    forecaster: Any = "auto"
    target_gap: float = 0.01
    cv: Any = None
    validation_fraction: float = 0.1
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    callbacks: Sequence[Any] | None = None
    device: str = "cpu"
    n_jobs: int | None = None
    _results: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.target_gap, Real) and self.target_gap >= 0):
            raise ValueError(f"target_gap must be a share from 0 up, not {self.target_gap!r}.")

    @property
    def n_known(self) -> int:
        """How many of the last columns, of both `X` and `y`, are known parameters."""
        return self.problem.n_parameters if self.known else self.problem.n_known

    @cached_property
    def folds(self) -> list[Fold]:
        """The training and validation rows of each fold of `cv`; by default contiguous blocks."""
        return make_folds(self.cv, self.X, self.y)

    @cached_property
    def indices(self) -> Fold:
        """The rows that networks train on, and the rows that select their best epoch."""
        if self.cv is not None:
            return self.folds[-1]
        training, validation = last_block(len(self.X), self.validation_fraction)
        if not self.known:
            return training, validation
        # With nothing to forecast nothing can leak, and sweeps of parameters come sorted.
        order = self.rng.permutation(len(self.X))
        return order[training], order[validation]

    def split(self, *arrays: Any) -> tuple[list[Tensor], list[Tensor]]:
        """Arrays with one row for each row of `X`, as training and validation tensors.

        Rows recur in proportion to `sample_weight`, so a plain mean over them is the weighted one.
        """
        parts = list(self.indices)
        if self.sample_weight is not None:
            parts = [resampled(rows, self.sample_weight, COPIES * len(rows)) for rows in parts]
        training, validation = ([torch.as_tensor(a[rows]) for a in arrays] for rows in parts)
        return training, validation

    def report(self, **entries: Any) -> None:
        """Add numbers or text to the estimator's ``report_``."""
        self.findings.update(entries)

    @cached_property
    def units(self) -> Units:
        """The typical sizes of the variables, the cost and the constraints."""
        # Solved validation rows also tell how far the fit is from the optimum.
        rows = (
            np.concatenate(self.indices[::-1]) if self.known else self.rng.permutation(len(self.y))
        )
        return measure_units(self.problem, self.y[rows[:SOLVED_ROWS]], self.rng)

    @property
    def has_units(self) -> bool:
        """Whether `units` has been measured, so that reading it solves nothing."""
        return "units" in vars(self)

    @cached_property
    def prices(self) -> np.ndarray:
        """What regret charges for a unit of violation of each inequality, equality and bound."""
        return violation_prices(self.problem, self.y)

    @cached_property
    def restorable(self) -> tuple[np.ndarray, np.ndarray]:
        """Which inequalities, and which equalities, can be checked when deciding."""
        inequalities, equalities = self.problem.uncertain_constraints
        return ~inequalities | self.known, ~equalities | self.known

    @property
    def n_restorable(self) -> int:
        """How many inequalities and equalities can be checked when deciding."""
        return sum(map(np.count_nonzero, self.restorable))

    @cached_property
    def region(self) -> Polyhedron:
        """The bounds, and the linear rows that can be checked when deciding."""
        problem = self.problem
        rows = problem.linear_inequalities, problem.linear_equalities
        inequalities, equalities = rows if self.known else problem.certain_rows
        return Polyhedron(
            problem.lower, problem.upper, problem.integrality, equalities, inequalities
        )

    @cached_property
    def feature_scaling(self) -> nn.Module:
        """The scaling of `X`."""
        return input_scaling(self.X, self.network_recipe)

    def network(
        self,
        name: str,
        hidden: Sequence[int],
        outputs: Standardize | None = None,
        inputs: nn.Module | None = None,
    ) -> ScaledNetwork:
        """A network between raw units; on a warm start, the last fit's network of this name.

        By default it reads `X` and writes a decision, and the estimator's `network` argument
        replaces `hidden`. `inputs` is the `Standardize` of other rows, or any module over `X`.
        """
        if name not in self.networks:
            outputs = outputs or Standardize(self.units.centre, self.units.scale)
            custom = inputs is None and self.network_recipe is not None
            scaling = copy.deepcopy(self.feature_scaling) if inputs is None else inputs
            if isinstance(scaling, Standardize):
                width = len(scaling.centre)
            else:
                width = outputs_of(scaling, self.X[:1]).shape[1]
            body = build_network(
                self.network_recipe if custom else hidden, width, len(outputs.scale)
            )
            self.networks[name] = ScaledNetwork(scaling, body, outputs)
        return self.networks[name]

    @cached_property
    def constraint_lengths(self) -> np.ndarray:
        """What `evaluate` divides its inequalities by, then its equalities."""
        problem, units = self.problem, self.units
        bounds = [units.scale[np.isfinite(bound)] for bound in (problem.lower, problem.upper)]
        return np.concatenate([units.inequalities, *bounds, units.equalities])

    @property
    def constraint_places(self) -> np.ndarray:
        """Where the problem's own inequalities and equalities stand among those of `evaluate`."""
        count, units = self.n_constraints, self.units
        return np.r_[: len(units.inequalities), count - len(units.equalities) : count]

    @property
    def n_constraints(self) -> int:
        """How many inequalities and equalities `evaluate` returns."""
        return len(self.constraint_lengths)

    def evaluate(self, x: Tensor, params: Tensor) -> Evaluation:
        """`Problem.evaluate` in natural units, with the finite bounds as further inequalities."""
        problem, units = self.problem, self.units
        cost, inequalities, equalities = problem.evaluate(x, params)
        parts = [inequalities / ops.like(units.inequalities, x)]
        for sign, bound in ((-1.0, problem.lower), (1.0, problem.upper)):
            if (finite := np.isfinite(bound)).any():
                gap = (x if finite.all() else x[:, finite]) - ops.like(bound[finite], x)
                parts.append(gap * ops.like(sign / units.scale[finite], x))
        equalities = equalities / ops.like(units.equalities, x)
        return Evaluation(cost / units.cost, torch.cat(parts, 1), equalities)

    def priced_cost(self, x: Tensor, params: Tensor) -> Tensor:
        """Each row's cost plus its priced violations, in natural units: regret, less a constant.

        Bounds are not priced, so `x` should have passed through the feasibility layer.
        """
        cost, inequalities, equalities = self.problem.evaluate(x, params)
        violations = torch.cat([inequalities.relu(), equalities.abs()], 1)
        if (violations > ops.like(self._negligible, x)).any():
            cost = cost + violations @ ops.like(self.prices[: violations.shape[1]], x)
        return cost / self.units.cost

    @cached_property
    def _negligible(self) -> np.ndarray:
        """The violations that are too small to be worth solving for `prices`."""
        return self.problem.tolerance * self.constraint_lengths[self.constraint_places]

    def train(
        self,
        learner: Learner,
        rows: tuple[Sequence[Tensor], Sequence[Tensor] | None],
        stage: str,
        *,
        steps: int,
        batch_size: int = 128,
        learning_rate: float = 3e-3,
        **schedule: Any,
    ) -> None:
        """Train for about `steps` steps on the ``(training, validation)`` tensors of `rows`.

        The estimator's `epochs`, `batch_size` and `learning_rate` win where they are set.
        Further arguments go to `Schedule`.
        """
        batches = math.ceil(len(rows[0][0]) / batch_size)
        plan = Schedule(
            _first(self.epochs, int(np.clip(round(steps / batches), MIN_EPOCHS, MAX_EPOCHS))),
            _first(self.batch_size, batch_size),
            _first(self.learning_rate, learning_rate),
            **schedule,
        )
        # Half of the time that is left stays for the stages after this one.
        deadline = (time.perf_counter() + self.deadline) / 2
        options: dict[str, Any] = {"device": self.device, "callbacks": self.callbacks}
        train(learner, *rows, plan, self.history, stage=stage, deadline=deadline, **options)


def once_per_task(function: Callable[[Task], Result]) -> Callable[[Task], Result]:
    """Make a function of a task compute its result on the first call only."""

    @wraps(function)
    def cached(task: Task) -> Result:
        if function not in task._results:
            task._results[function] = function(task)
        return task._results[function]

    return cached


def _first(setting: Any, default: Any) -> Any:
    return default if setting is None else setting
