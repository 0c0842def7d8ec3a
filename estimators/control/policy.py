"""Mixed-integer differentiable predictive control."""

import dataclasses
import math
import time
import warnings
from collections.abc import Sequence
from typing import Any, Self

from torch import nn

from estimators._validation import all_or_nothing, interruptible
from estimators.control.learned import LearnedPolicy
from estimators.control.training.check import MPCCheck
from estimators.control.training.paper import train_as_published
from estimators.control.training.recipe import Trainer
from estimators.control.training.task import PolicyTask
from estimators.rounding import Rounding
from estimators.training.loop import seeded
from estimators.training.report import Report
from ltof_gym._core.settings import as_count, as_limit
from ltof_gym.systems import ControlSystem
from ltof_gym.systems._arguments import as_amounts
from ltof_gym.systems.checks import require_formulas, require_same_order

RECIPES = ["auto", "paper"]
#: MPC's run gets these shares of training's time or of the budget, whichever is less. It is left
#: out where that comes to less than the least seconds.
CHECK_SHARES, LEAST_CHECK_SECONDS = (0.25, 0.1), 0.3
MAX_PLANTS = 32
MAX_ROLLOUT_STEPS = 2_000


class DPCPolicy(LearnedPolicy):
    """A controller that learns from the plant's cost in simulated closed loops.

    It needs no solved examples. Every action is admissible, for any finite observation. `fit`
    checks the result on held-out signals and against MPC, and warns if it is clearly worse.

    Parameters
    ----------
    system : ControlSystem
    horizon : int, default=30
        Steps in the preview, the current one included.
    rounding : {"auto", "sigmoid", "gumbel", "threshold"} or Rounding, default="auto"
        How inputs become integer. "auto" rounds on a linear plant that only tracks, and otherwise
        learns to choose among the integer options by comparing their consequences. The others are
        differentiable layers. "auto" and "gumbel" take unevenly spaced values too.
    safety : bool, default=True
        Correct an action that would break a constraint, or a state bound at the next step.
    recipe : {"auto", "paper"}, default="auto"
        "auto" trains a small network on running loops closed by a learned cost to go. "paper" is
        the network, loss and schedule of Boldocký et al., which suit only plants in units of
        order one.
    max_seconds : float, optional
        The time to spend: a longer one trains further. By default a fixed amount of work is done,
        cut short at 85 seconds. ``math.inf`` does that work however long it takes.
    plants : sequence of ControlSystem, optional
        Up to 32 dynamics that the real plant might have. Each training loop runs on one of them,
        so the policy keeps the margin that the price of violations calls for.
    noise : float, sequence or dict, optional
        The standard deviation of an unforeseen change of each state in one step. This and `plants`
        default to what `PlantIdentifier` found, for a system that it made.
    hidden : tuple of int, optional
        The widths of the hidden layers. This and the next four default to the recipe's choice.
    epochs : int, optional
        Under "auto", an epoch is one pass over the steps of all scenarios, or 50 updates if that
        is fewer. The default trains for a fixed number of updates however few rows there are.
    batch_size : int, optional
        Closed loops in one update.
    learning_rate : float, optional
    rollout_steps : int, optional
        Steps that one update simulates.
    callbacks : list of skorch callbacks, optional
        They see each stage of training as one fit.
    real_values : sequence of float, default=()
        Values such as 9999 that look like a code for "missing" in the signals, but are real.
    warm_start : bool, default=False
        Continue from the last fit.
    device : str, default="cpu"
        Where to train. A fitted policy is on the CPU.
    random_state : int, Generator or RandomState, optional

    Attributes
    ----------
    report_ : Report
        The held-out cost of each candidate, and the chosen one's beside that of a short MPC run.
    typical_row_ : ndarray of shape (n_features,)
        An ordinary observation from the training rows.
    n_parameters_ : int
        The trained weights that `predict` uses.
    history_ : History
    fit_seconds_ : float

    Examples
    --------
    >>> from ltof_gym.datasets import make_scenarios
    >>> from ltof_gym.systems import building
    >>> X, y = make_scenarios(building(), horizon=10, n_samples=50, random_state=0)
    >>> policy = DPCPolicy(building(), horizon=10, epochs=1, random_state=0).fit(X, y)
    >>> policy.predict(X).shape
    (50, 3)
    """

    def __init__(
        self,
        system: ControlSystem,
        horizon: int = 30,
        rounding: str | Rounding = "auto",
        *,
        safety: bool = True,
        recipe: str = "auto",
        max_seconds: float | None = None,
        plants: Sequence[ControlSystem] | None = None,
        noise: Any = None,
        hidden: tuple[int, ...] | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        rollout_steps: int | None = None,
        callbacks: Sequence[Any] | None = None,
        real_values: Sequence[float] = (),
        warm_start: bool = False,
        device: str = "cpu",
        random_state: Any = None,
    ) -> None:
        self.system = system
        self.horizon = horizon
        self.rounding = rounding
        self.safety = safety
        self.recipe = recipe
        self.max_seconds = max_seconds
        self.plants = plants
        self.noise = noise
        self.hidden = hidden
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.rollout_steps = rollout_steps
        self.callbacks = callbacks
        self.real_values = real_values
        self.warm_start = warm_start
        self.device = device
        self.random_state = random_state

    @interruptible
    def fit(self, X: Any, y: Any = None) -> Self:
        """Train from the observations `X` and, if given, the signals `y` that followed each.

        Without `y`, a scenario is continued by the previews of later rows.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)
        y : array-like of shape (rows, n_steps * n_signals), optional

        Returns
        -------
        self
        """
        if self.recipe not in RECIPES:
            raise ValueError(f"recipe must be one of {RECIPES}, not {self.recipe!r}.")
        if self.rollout_steps is not None:
            as_count(self.rollout_steps, "rollout_steps", most=MAX_ROLLOUT_STEPS)
        as_limit(self.max_seconds, "max_seconds")
        with all_or_nothing(self), seeded(self.random_state) as rng:
            task, parts = self._begin_fit(X, y, rng)
            task = dataclasses.replace(
                task,
                rollout_steps=self.rollout_steps,
                max_seconds=self.max_seconds,
                **self._doubt(),
            )
            fit = self._fit_as_published if self.recipe == "paper" else self._fit_and_check
            self._finish_fit(task, fit(task, parts))
        return self

    def _doubt(self) -> dict[str, Any]:
        """The checked `plants` and `noise`."""
        system, inherits = self.system, self.recipe == "auto"
        plants, noise = (
            getattr(system, name, None) if given is None and inherits else given
            for name, given in (("plant_spread", self.plants), ("process_noise", self.noise))
        )
        if not isinstance(plants, Sequence | None) or len(plants or ()) > MAX_PLANTS:
            raise ValueError(f"plants must be a list of at most {MAX_PLANTS} systems.")
        for index, plant in enumerate(plants or ()):
            require_formulas(plant)
            if plant.vector_sizes != system.vector_sizes:
                raise ValueError(
                    f"plants[{index}] has {plant.vector_sizes}, "
                    f"but the system has {system.vector_sizes}."
                )
            require_same_order(system, plant, f"plants[{index}]")
        if noise is not None:
            noise = as_amounts(noise, "noise", system.state_names, 0.0)
        return {"plants": tuple(plants or ()), "noise": noise}

    def _fit_as_published(self, task: PolicyTask, parts: nn.ModuleDict | None) -> Report:
        self._deploy(train_as_published(task, parts), task.X)
        loss = min((epoch["valid_loss"] for epoch in task.history.epochs), default=math.nan)
        return Report("the paper's loss", {"trained": loss}, "trained")

    def _fit_and_check(self, task: PolicyTask, parts: nn.ModuleDict | None) -> Report:
        trainer = Trainer(task, parts)
        trainer.train()
        self._deploy(trainer.best.cpu(), task.X)
        spent = time.perf_counter() - trainer.started
        seconds = min(CHECK_SHARES[0] * spent, CHECK_SHARES[1] * trainer.budget)
        details: dict[str, Any] = {"mpc": "not run, since the fit was too short"}
        if seconds >= LEAST_CHECK_SECONDS and not task.history.interrupted:
            details = self._check(trainer, MPCCheck(trainer.scenarios, seconds))
        if share := trainer.runaway_share(self.runner_.step()):
            details["runaway_share"] = share
            warnings.warn(
                f"The plant runs away under this policy from {share:.0%} of the held-out starts, "
                "which the validation cost leaves out. Start it nearer to its steady state.",
                RuntimeWarning,
                stacklevel=4,
            )
        metric = "mean cost of a step in closed loop, violations priced"
        return Report(metric, trainer.costs, trainer.chosen, **details)

    def _check(self, trainer: Trainer, check: MPCCheck) -> dict[str, Any]:
        """Compare with MPC, train on if the policy is clearly worse, and warn if it stays so."""
        if check.obstacle:
            return {"mpc": f"not run, since {check.obstacle}"}
        verdict = check.judge(self.runner_.step(), trainer.best)
        if verdict.is_worse and trainer.retry():
            self._deploy(trainer.best.cpu(), trainer.task.X)
            verdict = check.judge(self.runner_.step(), trainer.best)
        if verdict.is_worse:
            warnings.warn(
                f"The policy costs {verdict.policy:.4g} a step on {check.n_steps} held-out steps, "
                f"where MPC costs {verdict.mpc:.4g}. Give it more max_seconds or more varied "
                "scenarios, or use MPCPolicy.",
                RuntimeWarning,
                stacklevel=5,
            )
        costs = {"stretch_cost": verdict.policy, "stretch_mpc_cost": verdict.mpc}
        return {"stretch_steps": check.n_steps, **costs}
