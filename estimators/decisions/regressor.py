"""Learning to optimize from features."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import isnan
from typing import Any, Self, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted
from torch import nn

from estimators._validation import interruptible
from estimators.decisions.candidates import keep_best
from estimators.decisions.neural import NeuralEstimator
from estimators.decisions.pipeline import Decider, Exported
from estimators.decisions.reporting import fit_report
from estimators.decisions.results import failure
from estimators.feasibility.base import Feasibility, Layer, Outcome
from estimators.feasibility.selection import select_feasibility
from estimators.methods.base import Method
from estimators.methods.selection import select_method
from estimators.runtime.runner import Runner
from estimators.task.domain import within_domain
from estimators.task.parameter_model import fit_parameter_model, kept_scenarios
from estimators.task.task import Task
from ltof_gym.problems import Problem


class LtOFRegressor(NeuralEstimator):
    """A network that maps features straight to feasible decisions.

    ``fit(X, y)`` learns from features and the true parameters. ``fit(X)`` is plain learning to
    optimize: `X` holds the parameters. `predict` returns decisions, and `score` is negative
    relative regret.

    Parameters
    ----------
    problem : Problem
    method : str or Method, default="auto"
        How to train: "ld", "pdl", "dc3", or "auto", which follows the problem's structure. It
        takes "guided" for linear and mixed-integer programs, "rounded" for other problems with
        integers, "recourse" for a second stage with no closed form, `SelfLabelled` for AC-OPF,
        and otherwise "direct".
    feasibility : str or Feasibility, default="auto"
        "auto", "box", "simplex", "budget", "completion", "polytope", "iterative", "repair",
        "search", "power_flow", or "none" for unrestored decisions. Rows that the chosen layer
        leaves infeasible go to the solver. Constraints that hold unknown parameters are priced
        in training, not restored.
    rounding : {"auto", "sigmoid", "gumbel", "threshold"} or Rounding, default="auto"
        How integer variables are rounded.
    forecaster : {"auto", "linear", "network"} or scikit-learn regressor, default="auto"
        Estimates the unknown parameters. "auto" is a cross-validated blend of ridge, networks and
        trees, or "network" if `network` or `warm_start` is given. A regressor compiles and
        exports only if it is linear.
    target_gap : float, default=0.01
        With integers, the share by which a decision's cost may lie above the optimum. With
        ``np.inf`` the solver is never called to close a gap.
    network : tuple of int, torch module or callable, optional
        The network that reads the scaled features: hidden widths, a module to copy, or a
        function of ``(n_inputs, n_outputs)``. A linear layer is added if its width doesn't fit.
    epochs, batch_size, learning_rate : optional
        They apply to each stage of training. By default the method sets them from the data's size.
    cv : int, scikit-learn splitter or list of splits, optional
        The folds that validate the fit; by default contiguous blocks of rows. The last one also
        selects the best epoch.
    validation_fraction : float, default=0.1
        Without `cv`, the share of rows that selects the best epoch: the last, or in ``fit(X)``
        random ones.
    max_seconds : float, optional
        Shortens training to end in about this time. A solve under way is not cut short.
    callbacks : list of skorch callbacks, optional
        Each stage of training is one fit to them.
    real_values : sequence of float, default=()
        Values such as 9999 that look like a code for "missing" in the data, but are real.
    warm_start : bool, default=False
        Continue from the last fit's networks.
    device : str, default="cpu"
        Where to train. Prediction runs on the CPU.
    n_jobs : int, optional
        The joblib workers that solve labels, for methods that need them.
    random_state : int, Generator or RandomState, optional

    Attributes
    ----------
    method_, feasibility_ : Method, Feasibility
        The recipes that were used.
    report_ : Report
        The validation cost beside the baselines', the candidate that was kept, and whether the
        network compiled.
    history_ : History
    fit_seconds_ : float

    Examples
    --------
    >>> from ltof_gym.datasets import make_portfolio
    >>> problem, X, y = make_portfolio(n_samples=200, n_assets=5, random_state=0)
    >>> model = LtOFRegressor(problem, epochs=2, random_state=0).fit(X, y)
    >>> model.predict(X[:2]).sum(1).round(9)
    array([1., 1.])
    """

    parameter_runner_: Runner | None

    def __init__(
        self,
        problem: Problem,
        method: str | Method = "auto",
        *,
        feasibility: str | Feasibility | None = "auto",
        rounding: Any = "auto",
        forecaster: Any = "auto",
        target_gap: float = 0.01,
        network: Any = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        cv: Any = None,
        validation_fraction: float = 0.1,
        max_seconds: float | None = None,
        callbacks: Sequence[Any] | None = None,
        real_values: Sequence[float] = (),
        warm_start: bool = False,
        device: str = "cpu",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.problem = problem
        self.method = method
        self.feasibility = feasibility
        self.rounding = rounding
        self.forecaster = forecaster
        self.target_gap = target_gap
        self.network = network
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.cv = cv
        self.validation_fraction = validation_fraction
        self.max_seconds = max_seconds
        self.callbacks = callbacks
        self.real_values = real_values
        self.warm_start = warm_start
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state

    @interruptible
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on features `X` and true parameters `y`, or on parameters `X` alone.

        Parameters
        ----------
        X : array-like of shape (rows, n_features) or (rows, n_unknown, n_features)
            A table may hold labels, dates and missing values. Known parameters are its last
            columns, or those with their names. Rows in time order are validated best.
        y : array-like of shape (rows, n_unknown), optional
            A row with a missing value is left out.
        sample_weight : array-like of shape (rows,), optional

        Returns
        -------
        self
        """
        with self._fitting() as rng:
            task = self._new_task(X, y, rng, sample_weight)
            task = replace(task, problem=self.problem.to_learn(task.y, task.known))
            if (narrowed := within_domain(task)) is not task.problem:
                task = replace(task, problem=narrowed)
            decider, width = self._train(task), task.X.shape[1]
            self.parameter_runner_, self.scenarios_ = None, kept_scenarios(task)
            if not self.known_:
                decider = keep_best(task, decider, replace=self.method == "auto")
                self.parameter_runner_ = Runner(fit_parameter_model(task), width)
            self.runner_ = Runner(decider, width)
            self.report_ = fit_report(task, decider, self.runner_)
        self.networks_, self.history_ = task.networks, task.history
        return self

    def _train(self, task: Task) -> Decider:
        self.method_ = copy.copy(select_method(self.method, task))
        choice = self.feasibility
        if choice == "auto":
            choice = self.method_.default_feasibility(task)
        self.feasibility_ = copy.copy(select_feasibility(choice, task))
        layer = self.feasibility_.build(task)
        model = self.method_.train(task, layer)
        predictor = None if self.known_ else fit_parameter_model(task)
        return Decider(model, layer.calibrated(task, model), predictor, self.problem)

    def predict_unrestored(self, X: Any) -> Any:
        """The method's own decisions, before the feasibility layer. They may be infeasible.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)

        Returns
        -------
        ndarray of shape (rows, n_variables)
        """
        rows = self._rows(X)
        decider = self._decider
        x = Runner(decider.model, rows.shape[1])(rows)[:, : self.layer_.problem.n_variables]
        if decider.whole is not None:
            x = decider.complete(x, rows if self.known_ else self._estimate(rows))
        return self._as_output(x, X, self.decision_names_)

    def _step(self) -> Callable[[np.ndarray], np.ndarray]:
        step, decider = self.runner_.step(), self._decider
        if (checks := decider.is_whole) and self.layer_.exact:
            return step
        shortcut = None if checks or decider.whole is not None else self.layer_.shortcut()

        def decide(row: np.ndarray) -> np.ndarray:
            outputs = step(row)
            if checks and not isnan(outputs.item(-1)):
                return outputs[:-1]
            if shortcut and (x := shortcut(outputs)) is not None:
                return x
            rows = np.asarray(row, np.float64)[None]
            x, outcome = decider.finish(outputs[None], rows)
            if outcome[0] == Outcome.FAILED:
                raise failure(np.zeros(1, int), *self._causes(rows))
            return x[0]

        return decide

    @property
    def layer_(self) -> Layer:
        """The fitted feasibility layer."""
        return self._decider.layer

    @property
    def _decider(self) -> Decider:
        return cast(Decider, self.runner_.module)

    def _decide(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | Outcome]:
        return self._decider.finish(self.runner_(rows), rows)

    def _estimate(self, rows: np.ndarray) -> np.ndarray:
        assert self.parameter_runner_ is not None
        return self.parameter_runner_(rows)

    def _exact_module(self) -> nn.Module:
        check_is_fitted(self)
        if self._decider.solves_recourse:
            raise ValueError("This model can't be exported: a solver finds its recourse.")
        if not self._decider.is_whole:
            raise ValueError(
                f"The feasibility layer {type(self.feasibility_).__name__} can't be exported: on "
                "this problem it checks each row, and then iterates or calls a solver."
            )
        return Exported(self.encoder_, self._decider, self.problem_.n_variables)

    def _export_legend(self) -> list[str]:
        return self.encoder_.legend()
