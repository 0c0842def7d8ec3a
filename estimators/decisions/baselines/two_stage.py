"""Predict the parameters, then solve."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags

from estimators._validation import interruptible
from estimators.decisions.baselines.solved import SolvingEstimator
from estimators.runtime.runner import Runner
from estimators.task.parameter_model import fit_parameter_model
from ltof_gym.problems import Problem


class TwoStageRegressor(SolvingEstimator):
    """Fit the parameters by a regressor's own loss, and solve for its estimates.

    Parameters
    ----------
    problem : Problem
    regressor : scikit-learn regressor, optional
        Cloned, and fitted once for each parameter if it takes only one target. By default the
        same tuned network that `LtOFRegressor` uses for `predict_parameters`.
    network : tuple of int, torch module or callable, optional
        Replaces that network's layers, as in `LtOFRegressor`.
    device : str, default="cpu"
        Where the default network trains.
    n_jobs : int, optional
        The joblib workers that solve in `predict`.
    real_values : sequence of float, default=()
        As in `LtOFRegressor`.
    random_state : int, Generator or RandomState, optional
        Seeds the default network, and a `regressor` whose own seed is not set.

    Attributes
    ----------
    regressor_ : regressor or None
        The fitted clone of `regressor`.
    history_ : History
        The default network's training.
    fit_seconds_ : float

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from ltof_gym.datasets import make_portfolio
    >>> problem, X, y = make_portfolio(200, feature_depth=1, n_assets=5, random_state=0)
    >>> TwoStageRegressor(problem, Ridge()).fit(X, y).score(X, y) > -1e-4
    True
    """

    def __init__(
        self,
        problem: Problem,
        regressor: Any = None,
        *,
        network: Any = None,
        device: str = "cpu",
        real_values: Sequence[float] = (),
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.problem = problem
        self.regressor = regressor
        self.network = network
        self.device = device
        self.real_values = real_values
        self.n_jobs = n_jobs
        self.random_state = random_state

    @interruptible
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the parameters `y` to the features `X`. Without `y`, `predict` only solves.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)
        y : array-like of shape (rows, n_parameters), optional

        Returns
        -------
        self
        """
        if self.regressor is not None and self.network is not None:
            raise ValueError("Give either regressor or network, not both.")
        with self._fitting() as rng:
            task = self._new_task(X, y, rng)
            rows, params = task.X, task.y
            self.regressor_: Any = None
            self.runner_: Runner | None = None
            if not self.known_ and self.regressor is None:
                self.runner_ = Runner(fit_parameter_model(task), rows.shape[1])
            elif not self.known_:
                targets = params[:, 0] if params.shape[1] == 1 else params
                self.regressor_ = self._new_regressor(targets, rng).fit(self._named(rows), targets)
        self.history_, self.mean_parameters_ = task.history, params.mean(0)
        return self

    def _new_regressor(self, targets: np.ndarray, rng: np.random.Generator) -> Any:
        regressor = clone(self.regressor)
        for name, value in regressor.get_params().items():
            if name.rpartition("__")[2] == "random_state" and value is None:
                regressor.set_params(**{name: int(rng.integers(2**31 - 1))})
        if targets.ndim == 1 or get_tags(regressor).target_tags.multi_output:
            return regressor
        return MultiOutputRegressor(regressor)

    def _estimate(self, rows: np.ndarray) -> np.ndarray:
        if self.runner_ is not None:
            return self.runner_(rows)
        estimate = self.regressor_.predict(self._named(rows))
        estimate = np.asarray(estimate, dtype=np.float64).reshape(len(rows), -1)
        bounds = self.problem_.parameter_bounds
        return estimate if bounds is None else np.clip(estimate, *bounds)

    def _row_estimator(self) -> Callable[[np.ndarray], np.ndarray]:
        return super()._row_estimator() if self.runner_ is None else self.runner_.step()
