"""A policy that imitates exact model predictive control."""

import dataclasses
import time
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from joblib import effective_n_jobs
from torch import Tensor

from estimators._validation import all_or_nothing, interruptible
from estimators.control.baselines.mpc import CHUNK_ROWS, MPCPolicy
from estimators.control.learned import LearnedPolicy
from estimators.control.network.policy_network import PolicyNetwork
from estimators.control.training.scenarios import Scenarios
from estimators.control.training.start import OPTION_HIDDEN, TRIAL_STEPS, untrained_policy
from estimators.rounding import Rounding, as_rounding
from estimators.training.learner import Learner, Optimizer, Schedule
from estimators.training.loop import seeded, train
from estimators.training.report import Report
from estimators.training.soap import Soap
from ltof_gym._core.settings import as_limit
from ltof_gym.control.mpc import SOLVED
from ltof_gym.systems import ControlSystem

EPOCHS, BATCH_SIZE, LEARNING_RATE = 60, 256, 1e-2


class ImitationPolicy(LearnedPolicy):
    """The network of `DPCPolicy`, trained on the actions of exact MPC.

    A baseline: it inherits MPC's short sight, and its labels get dear as the horizon grows.

    Parameters
    ----------
    system : ControlSystem
    horizon : int, default=30
    rounding, safety, hidden, batch_size, learning_rate, callbacks, real_values
        See `DPCPolicy`. Here "auto" always rounds.
    warm_start, device, random_state
        Likewise.
    label_seconds : float or None, default=60
        Rows are solved in random order until this time is spent. A fit that runs out of time
        depends on the machine's speed; with None every row is solved.
    epochs : int, optional
        Passes over the labelled rows.
    n_jobs : int, optional
        Workers for the labelling, through joblib.

    Attributes
    ----------
    report_ : Report
        The error on held-out labels, before and after training.
    n_labels_ : int
        The rows that were solved.
    label_seconds_, fit_seconds_ : float
        The time spent on labelling, and on the whole fit.
    n_parameters_ : int
    history_ : History
    """

    def __init__(
        self,
        system: ControlSystem,
        horizon: int = 30,
        rounding: str | Rounding = "auto",
        *,
        label_seconds: float | None = 60.0,
        safety: bool = True,
        hidden: tuple[int, ...] | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        callbacks: Sequence[Any] | None = None,
        real_values: Sequence[float] = (),
        warm_start: bool = False,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.system = system
        self.horizon = horizon
        self.rounding = rounding
        self.label_seconds = label_seconds
        self.safety = safety
        self.hidden = hidden
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.callbacks = callbacks
        self.real_values = real_values
        self.warm_start = warm_start
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state

    @interruptible
    def fit(self, X: Any, y: Any = None) -> Self:
        """Solve the observations `X`, and learn the actions. `y` is as for `DPCPolicy`.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)
        y : array-like of shape (rows, n_steps * n_signals), optional

        Returns
        -------
        self
        """
        budget = as_limit(self.label_seconds, "label_seconds")
        with all_or_nothing(self), seeded(self.random_state) as rng:
            task, parts = self._begin_fit(X, y, rng)
            if parts is None:
                task = dataclasses.replace(task, hidden=self.hidden or OPTION_HIDDEN)
                scenarios, rounding = Scenarios(task, TRIAL_STEPS), as_rounding(self.rounding)
                parts = untrained_policy(task, scenarios, scenarios.scaling(), rounding)
                del parts["value"]
            labelled = [torch.tensor(part) for part in self._label(rng.permutation(task.X), budget)]
            held_out = len(labelled[0]) // 10
            schedule = Schedule(
                self.epochs or EPOCHS,
                self.batch_size or BATCH_SIZE,
                self.learning_rate or LEARNING_RATE,
            )
            training = [part[held_out:] for part in labelled]
            validation = [part[: held_out or None] for part in labelled]
            learner = _Imitator(parts["policy"])  # type: ignore[arg-type]
            errors = {"untrained": learner.error(*validation)}
            options: dict[str, Any] = {"device": self.device, "callbacks": self.callbacks}
            train(learner, training, validation, schedule, task.history, **options)
            errors["trained"] = learner.error(*validation)
            self._deploy(parts, task.X)
            metric = "squared error of the action, weighted by its cost"
            self._finish_fit(task, Report(metric, errors, "trained", labels=self.n_labels_))
        return self

    def _label(self, rows: np.ndarray, budget: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows that were solved in time, and their actions."""
        started = time.perf_counter()
        expert = MPCPolicy(self.system, self.horizon, n_jobs=self.n_jobs)
        expert.set_params(time_limit=min(expert.time_limit or budget, budget)).fit()
        actions, statuses, size, done = [], [], 1, 0
        while done < len(rows) and (not done or time.perf_counter() - started < budget):
            solution = expert.solve(rows[done : done + size])
            actions.append(solution.x)
            statuses += solution.status.tolist()
            done = len(statuses)
            # Each round is sized to spend at most half of the time that is left.
            spent = time.perf_counter() - started
            most = min(2 * size, 8 * CHUNK_ROWS * effective_n_jobs(self.n_jobs))
            size = max(1, int(min(most, done * (budget - spent) / (2 * spent))))
        # Where no plan meets the bounds, the least violating action is still the one to learn.
        usable = np.isin(statuses, [*SOLVED, "infeasible"])
        if not usable.any():
            raise ValueError(
                f"None of the {done} MPC solves ended in time. Raise label_seconds, shorten the "
                "horizon, or use DPCPolicy, which needs no labels."
            )
        if usable.sum() < len(rows):
            warnings.warn(
                f"Only {usable.sum()} of {len(rows)} rows were solved within label_seconds.",
                RuntimeWarning,
                stacklevel=3,
            )
        self.n_labels_, self.label_seconds_ = int(usable.sum()), time.perf_counter() - started
        return rows[:done][usable], np.vstack(actions)[usable]


class _Imitator(Learner):
    """Weighs an error in the action by what it would cost the regulator."""

    def __init__(self, network: PolicyNetwork) -> None:
        super().__init__()
        self.network = network

    def optimizer(self, schedule: Schedule) -> Optimizer:
        return Soap(self.trained_parameters())

    @torch.no_grad()
    def error(self, *rows: Tensor) -> float:
        """The validation loss, outside training."""
        return self.cpu().eval().validation_loss(*rows)

    def forward(self, *batch: Tensor) -> Tensor:
        action, target = self.network.decide(batch[0])
        # The gradient also bypasses the limits, or an input stuck at the wrong one would stay.
        error = action + (target - target.detach()) * self.network.targets.scale - batch[1]
        return error.square().mean(0) @ self.network.head.curvature.diag() / self.network.units.cost
