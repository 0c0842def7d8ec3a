"""What the decision estimators that train their own networks share."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from estimators.decisions.base import DecisionEstimator
from estimators.decisions.tables.encoder import TableEncoder
from estimators.task.networks import ScaledNetwork
from estimators.task.task import Task


class NeuralEstimator(DecisionEstimator):
    """On a warm start, a fit begins with the last one's encoder and networks."""

    warm_start: bool
    networks_: dict[str, ScaledNetwork]

    def _new_task(
        self, X: Any, y: Any, rng: np.random.Generator, sample_weight: Any = None
    ) -> Task:
        networks = {} if self._encoder_to_keep() is None else self._networks_to_continue(y)
        task = replace(super()._new_task(X, y, rng, sample_weight), networks=networks)
        # Only a single network can go on from where it stopped.
        continued = self.warm_start and task.forecaster == "auto"
        return replace(task, forecaster="network") if continued else task

    def _encoder_to_keep(self) -> TableEncoder | None:
        return self.encoder_ if self.warm_start and self.__sklearn_is_fitted__() else None

    def _networks_to_continue(self, y: Any) -> dict[str, ScaledNetwork]:
        sizes = {(p.n_variables, p.n_parameters, p.n_known) for p in (self.problem, self.problem_)}
        if len(sizes) > 1 or self.known_ != (y is None):
            raise ValueError(
                "warm_start needs a problem of the same size as in the last fit, and y in both "
                "fits or in neither."
            )
        networks = copy.deepcopy(self.networks_)
        for model in networks.values():
            model.network.float().requires_grad_(True)
        return networks
