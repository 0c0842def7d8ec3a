"""What the decision estimators that train their own networks share."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from estimators._validation import input_names, prediction_rows
from estimators.decisions.base import DecisionEstimator
from estimators.task.networks import ScaledNetwork
from estimators.task.task import Task
from ltof_gym._core.arrays import in_column_order


class NeuralEstimator(DecisionEstimator):
    """Starts a `Task` from the last fit's networks, on a warm start."""

    warm_start: bool
    networks_: dict[str, ScaledNetwork]

    def _new_task(
        self, X: Any, y: Any, rng: np.random.Generator, sample_weight: Any = None
    ) -> Task:
        networks = self._networks_to_continue(X, y)
        if networks:
            X = in_column_order(X, input_names(self))
        return replace(super()._new_task(X, y, rng, sample_weight), networks=networks)

    def _networks_to_continue(self, X: Any, y: Any) -> dict[str, ScaledNetwork]:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return {}
        prediction_rows(self, X)
        sizes = {(p.n_variables, p.n_parameters) for p in (self.problem, self.problem_)}
        if len(sizes) > 1 or self.known_ != (y is None):
            raise ValueError(
                "warm_start needs a problem of the same size as in the last fit, and y in both "
                "fits or in neither."
            )
        networks = copy.deepcopy(self.networks_)
        for model in networks.values():
            model.network.float().requires_grad_(True)
        return networks
