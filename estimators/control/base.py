"""What every controller shares as an estimator, learned or not."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from estimators._validation import fitting_rows, prediction_rows, refuse_standardized
from ltof_gym._core.arrays import as_weights, in_column_order
from ltof_gym.control.simulation import scenario_costs
from ltof_gym.systems import ControlSystem
from ltof_gym.systems.checks import require_system


class ControlEstimator(BaseEstimator):
    """Reads observations, and scores itself in closed loop."""

    system: ControlSystem
    horizon: int
    system_: ControlSystem
    horizon_: int

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative mean cost of a step in closed loop from each row, violations priced.

        Parameters
        ----------
        X : array-like of shape (rows, n_features)
            The observations to start from.
        y : array-like of shape (rows, n_steps * n_signals), optional
            The signals that followed. Without it, a row is continued by a later row's preview.
        sample_weight : array-like of shape (rows,), optional

        Returns
        -------
        float
        """
        rows = prediction_rows(self, X)
        weights, n_jobs = as_weights(sample_weight, len(rows)), getattr(self, "n_jobs", None)
        costs = scenario_costs(self.system_, self, rows, y, self.horizon_, n_jobs)
        return -float(np.average(costs, weights=weights))

    def _fitting_rows(self, X: Any) -> np.ndarray:
        """`X` as observations of the plant."""
        require_system(self.system)
        layout = self.system.layout(self.horizon)
        rows = layout.rows(fitting_rows(self, in_column_order(X, layout.names)))
        if self.system.n_signals:
            refuse_standardized(rows, "the plant's observations")
        return rows

    def _own_input_names(self) -> list[str]:
        return self.system_.layout(self.horizon_).names
