"""What a method or a feasibility layer is given in `fit`."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor, nn

from estimators.task.data import TaskData
from estimators.task.networks import ScaledNetwork, build_network, input_scaling, outputs_of
from estimators.training.learner import Learner, Schedule
from estimators.training.loop import History, train
from estimators.training.networks import Standardize

MIN_EPOCHS, MAX_EPOCHS = 4, 200


@dataclass(frozen=True, eq=False)
class Task(TaskData):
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

    history: History = field(default_factory=History)
    networks: dict[str, ScaledNetwork] = field(default_factory=dict)
    findings: dict[str, Any] = field(default_factory=dict)
    feature_names: list[str] | None = None
    n_item_features: int = 0
    network_recipe: Any = None
    rounding: Any = "auto"
    forecaster: Any = "auto"
    target_gap: float = 0.01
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

    def report(self, **entries: Any) -> None:
        """Add numbers or text to the estimator's ``report_``."""
        self.findings.update(entries)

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
        options: dict[str, Any] = {"device": self.device, "callbacks": self.callbacks}
        train(learner, *rows, plan, self.history, stage=stage, deadline=self.halfway(), **options)


def once_per_task[Result](function: Callable[[Task], Result]) -> Callable[[Task], Result]:
    """Make a function of a task compute its result on the first call only."""

    @wraps(function)
    def cached(task: Task) -> Result:
        if function not in task._results:
            task._results[function] = function(task)
        return task._results[function]

    return cached


def _first(setting: Any, default: Any) -> Any:
    return default if setting is None else setting
