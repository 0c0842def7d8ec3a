"""What a method or a feasibility layer is given in `fit`."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from estimators.task.networks import ScaledNetwork, build_network, input_scaling, outputs_of
from estimators.task.units import Units, measure_units
from estimators.training.learner import Learner, Schedule
from estimators.training.loop import History, train
from estimators.training.networks import Standardize
from ltof_gym import ops
from ltof_gym.metrics import violation_prices
from ltof_gym.problems import Problem
from ltof_gym.problems.base import Evaluation
from ltof_gym.problems.solving import polyhedron
from ltof_gym.solvers.polyhedron import Polyhedron

MAX_VALIDATION_ROWS = 4096
MIN_EPOCHS, MAX_EPOCHS = 4, 200


@dataclass(eq=False)
class Task:
    """A problem, its data and the estimator's settings, with helpers that train on them.

    It lives only as long as `fit`. Tensors in the problem's own units are float64.

    Attributes
    ----------
    problem : Problem
    X, y : ndarray
        Features and true parameters. With `known`, both are the parameters.
    known : bool
        Whether `predict` will see the parameters.
    networks : dict
        Every network made by `network`, by name. On a warm start it begins with the last fit's.
    """

    problem: Problem
    X: np.ndarray
    y: np.ndarray
    known: bool
    rng: np.random.Generator
    history: History = field(default_factory=History)
    networks: dict[str, ScaledNetwork] = field(default_factory=dict)
    network_recipe: Any = None
    rounding: Any = "auto"
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    validation_fraction: float = 0.1
    device: str = "cpu"
    n_jobs: int | None = None

    @cached_property
    def indices(self) -> tuple[np.ndarray, np.ndarray]:
        """The training rows and the validation rows; with very few rows they are the same."""
        if not (isinstance(self.validation_fraction, Real) and 0 < self.validation_fraction < 1):
            raise ValueError(
                f"validation_fraction must be between 0 and 1, not {self.validation_fraction}."
            )
        order = self.rng.permutation(len(self.X))
        held = min(int(self.validation_fraction * len(order)), MAX_VALIDATION_ROWS)
        return (order[held:], order[:held]) if held else (order, order)

    def split(self, *arrays: Any) -> tuple[list[Tensor], list[Tensor]]:
        """Arrays with one row for each row of `X`, as training and validation tensors."""
        training, validation = ([torch.as_tensor(a[i]) for a in arrays] for i in self.indices)
        return training, validation

    @cached_property
    def units(self) -> Units:
        """The typical sizes of the variables, the cost and the constraints."""
        return measure_units(self.problem, self.y, self.rng)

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
        return polyhedron(self.problem, self.known)

    @cached_property
    def feature_scaling(self) -> nn.Module:
        """The scaling of `X`."""
        return input_scaling(self.X, self.network_recipe)

    def network(
        self,
        name: str,
        hidden: Sequence[int],
        outputs: Standardize | None = None,
        inputs: Standardize | None = None,
    ) -> ScaledNetwork:
        """A network between raw units; on a warm start, the last fit's network of this name.

        By default it reads `X` and writes a decision. The estimator's `network` argument
        replaces `hidden` in every network that reads `X`.
        """
        if name not in self.networks:
            outputs = outputs or Standardize(self.units.centre, self.units.scale)
            custom = inputs is None and self.network_recipe is not None
            scaling = inputs or copy.deepcopy(self.feature_scaling)
            width = len(inputs.centre) if inputs else outputs_of(scaling, self.X[:1]).shape[1]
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
        if (violations > self.problem.tolerance).any():
            cost = cost + violations @ ops.like(self.prices[: violations.shape[1]], x)
        return cost / self.units.cost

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
        train(learner, *rows, plan, self.history, stage=stage, device=self.device)


def _first(setting: Any, default: Any) -> Any:
    return default if setting is None else setting
