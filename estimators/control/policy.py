"""Mixed-integer differentiable predictive control."""

from typing import Any, Self

from estimators._validation import all_or_nothing, interruptible
from estimators.control.learned import LearnedPolicy
from estimators.control.training.paper import train_as_published
from estimators.control.training.recipe import PolicyTask, train_policy
from estimators.rounding import Rounding, as_rounding
from estimators.training.loop import History, seeded
from ltof_gym._core.settings import as_count
from ltof_gym.systems import ControlSystem

RECIPES = {"auto": train_policy, "paper": train_as_published}
MAX_ROLLOUT_STEPS = 2_000


class DPCPolicy(LearnedPolicy):
    """A controller trained by backpropagating the plant's cost through its closed loop.

    It needs no solved examples. Every action is admissible, for any finite observation.

    Parameters
    ----------
    system : ControlSystem
    horizon : int, default=30
        Steps in the preview, the current one included.
    rounding : {"auto", "sigmoid", "gumbel", "threshold"} or Rounding, default="auto"
        The layer that makes inputs integer. "auto" and "gumbel" take unevenly spaced values too.
    safety : bool, default=True
        If the policy's action would break a state bound at the next step and some admissible
        action would not, apply such an action. This is exact for a linear plant, and a local
        search for others.
    recipe : {"auto", "paper"}, default="auto"
        "auto" corrects the plant's linear-quadratic regulator with a small network, and trains
        on running loops closed by a learned terminal value. "paper" is the network, loss and
        schedule of Boldocký et al., which suit only plants in units of order one.
    hidden : tuple of int, optional
        The widths of the hidden layers. This and the next four default to the recipe's choice.
    epochs : int, optional
        Under "auto", an epoch is one pass over the steps of all scenarios, or 50 updates if that
        is fewer. The default trains for a fixed number of updates however few rows there are.
    batch_size : int, optional
        Closed loops in one update.
    learning_rate : float, optional
    rollout_steps : int, optional
        Steps through which one update backpropagates.
    warm_start : bool, default=False
        Continue from the last fit.
    device : str, default="cpu"
        Where to train. A fitted policy is on the CPU.
    random_state : int, Generator or RandomState, optional

    Attributes
    ----------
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
        hidden: tuple[int, ...] | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        rollout_steps: int | None = None,
        warm_start: bool = False,
        device: str = "cpu",
        random_state: Any = None,
    ) -> None:
        self.system = system
        self.horizon = horizon
        self.rounding = rounding
        self.safety = safety
        self.recipe = recipe
        self.hidden = hidden
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.rollout_steps = rollout_steps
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
        if self.recipe not in list(RECIPES):
            raise ValueError(f"recipe must be one of {list(RECIPES)}, not {self.recipe!r}.")
        if self.rollout_steps is not None:
            as_count(self.rollout_steps, "rollout_steps", most=MAX_ROLLOUT_STEPS)
        as_rounding(self.rounding)
        with all_or_nothing(self), seeded(self.random_state) as rng:
            rows, parts = self._begin_fit(X)
            task = PolicyTask(
                self.system, self.horizon, rows, y, rng, History(), self.device, self.safety,
                self.rounding, self.hidden, self.epochs, self.batch_size, self.learning_rate,
                self.rollout_steps,
            )  # fmt: skip
            self._deploy(RECIPES[self.recipe](task, parts), rows)
        self.history_ = task.history
        return self
