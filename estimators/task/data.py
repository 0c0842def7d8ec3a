"""A problem with its data: the held-out rows, and the problem in natural units."""

import math
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from estimators.task.folds import Fold, last_block, make_folds, resampled
from estimators.task.units import Units, measure_units
from ltof_gym import ops
from ltof_gym.metrics import violation_prices
from ltof_gym.problems import Problem
from ltof_gym.problems.base import Evaluation
from ltof_gym.problems.solving import polyhedron
from ltof_gym.solvers.polyhedron import Polyhedron

#: With weights, `Task.split` holds a row of average weight this many times.
COPIES = 4


@dataclass(frozen=True, eq=False)
class TaskData:
    """The part of a `Task` that follows from the problem and the rows alone."""

    problem: Problem
    X: np.ndarray
    y: np.ndarray
    known: bool
    rng: np.random.Generator
    sample_weight: np.ndarray | None = None
    cv: Any = None
    validation_fraction: float = 0.1
    deadline: float = math.inf

    @property
    def n_known(self) -> int:
        """How many of the last columns, of both `X` and `y`, are known parameters."""
        return self.problem.n_parameters if self.known else self.problem.n_known

    def is_late(self) -> bool:
        """Whether the `deadline` has passed."""
        return time.perf_counter() > self.deadline

    def halfway(self) -> float:
        """When a stage that starts now must end, to leave half of the time to later ones."""
        return (time.perf_counter() + self.deadline) / 2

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

    @cached_property
    def units(self) -> Units:
        """The typical sizes of the variables, the cost and the constraints."""
        # Solved validation rows also tell how far the fit is from the optimum.
        rows = (
            np.concatenate(self.indices[::-1]) if self.known else self.rng.permutation(len(self.y))
        )
        return measure_units(
            self.problem, self.y[rows], self.rng, self.deadline - time.perf_counter()
        )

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
        return polyhedron(self.problem, with_parameters=self.known)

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
