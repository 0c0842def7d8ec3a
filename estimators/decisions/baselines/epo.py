"""End-to-end predict-then-optimize: training the predictor on the cost of its decisions."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from torch import nn

from estimators._validation import interruptible
from estimators.decisions.baselines.epo_learners import (
    ThroughProxy,
    train_and_report,
    train_through_solver,
)
from estimators.decisions.baselines.solved import SolvingEstimator
from estimators.decisions.baselines.spo import suits_spo_plus, train_by_spo_plus
from estimators.decisions.neural import NeuralEstimator
from estimators.decisions.regressor import LtOFRegressor
from estimators.feasibility.base import Outcome
from estimators.runtime.runner import Runner
from estimators.task.forecast.network import fit_network, parameter_network
from estimators.task.parameter_model import Estimate
from estimators.task.task import Task
from estimators.training.report import Report
from ltof_gym.problems import Problem


class EPORegressor(SolvingEstimator, NeuralEstimator):
    """Train a network that predicts the parameters on the cost of the decisions they lead to.

    Parameters
    ----------
    problem : Problem
    loss : {"auto", "regret", "spo+"}, default="auto"
        "regret" differentiates the solver's KKT conditions, for convex and nonconvex continuous
        problems. "spo+" is the surrogate for linear costs, whose optima have no gradient.
    proxy : LtOFRegressor, optional
        Replaces the solver, in training and in `predict`. A clone is fitted on `y` alone and
        then frozen; wrap a fitted one in ``sklearn.frozen.FrozenEstimator``. It is only
        accurate for parameters like those it was trained on.
    pretrain : bool, default=True
        Start from a network trained by squared error, and leave it only for a lower cost.
    network, epochs, batch_size, learning_rate, validation_fraction, warm_start, device, n_jobs
        As in `LtOFRegressor`. Where the solver is IPOPT, an epoch draws 256 random rows.
    cv, callbacks, real_values
        As in `LtOFRegressor`.
    random_state : int, Generator or RandomState, optional

    Attributes
    ----------
    proxy_ : LtOFRegressor or None
    report_ : Report
        The validation cost before and after end-to-end training.
    history_ : History
    fit_seconds_ : float

    Examples
    --------
    >>> from ltof_gym.datasets import make_portfolio
    >>> problem, X, y = make_portfolio(n_samples=200, n_assets=5, random_state=0)
    >>> EPORegressor(problem, epochs=2, random_state=0).fit(X, y).predict(X[:3]).shape
    (3, 5)
    """

    def __init__(
        self,
        problem: Problem,
        loss: str = "auto",
        *,
        proxy: Any = None,
        pretrain: bool = True,
        network: Any = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        cv: Any = None,
        validation_fraction: float = 0.1,
        callbacks: Sequence[Any] | None = None,
        warm_start: bool = False,
        device: str = "cpu",
        real_values: Sequence[float] = (),
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.problem = problem
        self.loss = loss
        self.proxy = proxy
        self.pretrain = pretrain
        self.network = network
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.cv = cv
        self.validation_fraction = validation_fraction
        self.callbacks = callbacks
        self.warm_start = warm_start
        self.device = device
        self.real_values = real_values
        self.n_jobs = n_jobs
        self.random_state = random_state

    @interruptible
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on features `X` and true parameters `y`.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)
        y : array-like of shape (rows, n_unknown)
        sample_weight : array-like of shape (rows,), optional

        Returns
        -------
        self
        """
        if y is None:
            raise ValueError("EPORegressor requires y to be passed, but the target y is None.")
        if self.loss not in ("auto", "regret", "spo+"):
            raise ValueError(f"loss must be 'auto', 'regret' or 'spo+', not {self.loss!r}.")
        with self._fitting() as rng:
            task = self._new_task(X, y, rng, sample_weight)
            self.problem.require_clear_stages()
            if self.pretrain and not task.networks:
                fit_network(task)
            model = Estimate(parameter_network(task), nn.Identity(), task.n_known)
            rate = 1e-3 if self.pretrain else 1e-2
            self.proxy_ = None if self.proxy is None else self._fit_proxy(task)
            if self.proxy_ is not None:
                learner = ThroughProxy(task, model, self.proxy_._decider)
                rows = task.split(task.X, task.y)
                train_and_report(task, learner, rows, "EPO", steps=600, learning_rate=rate)
            elif self.loss == "spo+" or (self.loss == "auto" and suits_spo_plus(task)):
                train_by_spo_plus(task, model, rate)
            else:
                train_through_solver(task, model, rate)
        self.runner_ = Runner(model, task.X.shape[1])
        self.networks_, self.history_ = task.networks, task.history
        self.mean_parameters_, self.report_ = task.y.mean(0), Report(**task.findings)
        return self

    def _step(self) -> Callable[[np.ndarray], np.ndarray]:
        if self.proxy_ is None:
            return super()._step()
        estimate, decide = self.runner_.step(), self.proxy_.compile()
        return lambda row: decide(estimate(row))

    def _fit_proxy(self, task: Task) -> Any:
        proxy = clone(self.proxy)
        if isinstance(proxy, LtOFRegressor) and proxy.random_state is None:
            proxy.set_params(random_state=int(task.rng.integers(2**31 - 1)))
        proxy = proxy.fit(task.y, None)
        proxy = proxy.estimator if isinstance(proxy, FrozenEstimator) else proxy
        if not (
            isinstance(proxy, LtOFRegressor)
            and proxy.known_
            and proxy.n_features_in_ == task.problem.n_parameters
            and proxy.layer_.problem.n_variables == task.problem.n_variables
        ):
            raise ValueError(
                "proxy must be an LtOFRegressor of this problem that is fit without y."
            )
        return proxy

    def _estimate(self, rows: np.ndarray) -> np.ndarray:
        return self.runner_(rows)

    def _row_estimator(self) -> Callable[[np.ndarray], np.ndarray]:
        return self.runner_.step()

    def _decide(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | Outcome]:
        if self.proxy_ is None:
            return super()._decide(rows)
        return self.proxy_._decide(self._estimate(rows))
