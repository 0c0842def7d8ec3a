"""The SPO+ loss of Elmachtoub and Grigas (2022), for costs that are linear in the decision."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.decisions.baselines.epo_learners import train_and_report
from estimators.feasibility.search.linearization import linearization
from estimators.feasibility.search.router import Router
from estimators.feasibility.search.routes import Diving, Guess
from estimators.task.task import Task
from estimators.training.learner import Learner
from ltof_gym.problems import CvxpyProblem

#: Pivots for each solve. A row that needs more trains on the best point found by then.
BUDGET = 2_000


def suits_spo_plus(task: Task) -> bool:
    """Whether the cost is linear in the decision, and no constraint holds a parameter."""
    problem = task.problem.lifted if isinstance(task.problem, CvxpyProblem) else task.problem
    cost, certain = problem.quadratic_cost, not problem.has_uncertain_constraints
    return cost is not None and cost.hessian is None and certain


def train_by_spo_plus(task: Task, model: nn.Module, learning_rate: float) -> None:
    """Train `model`, which estimates the parameters, on the SPO+ loss."""
    if not suits_spo_plus(task):
        raise ValueError(
            "loss='spo+' needs a cost that is linear in the decision, with the parameters in its "
            "coefficients and in no constraint. LtOFRegressor has no such limit."
        )
    learner = SPOPlus(task, model)
    optima = learner.solve(task.y)
    if np.isnan(optima).any():
        task.problem.solve(task.y[np.isnan(optima).any(1)][:1]).require_solved("SPO+")
    rows = task.split(task.X, task.y, optima)
    train_and_report(task, learner, rows, "SPO+", steps=250, learning_rate=learning_rate)


class SPOPlus(Learner):
    """Its batches are features, true parameters, and the optima for those."""

    def __init__(self, task: Task, model: nn.Module) -> None:
        super().__init__()
        self.task, self.model, self.route = task, model, None
        if matrices := linearization(task):
            routes = Router(task, matrices, task.y)
            if routes.is_small or not routes.has_integers:
                self.route = routes.branching(BUDGET) if routes.is_small else Diving(routes.bases)

    def solve(self, params: np.ndarray) -> np.ndarray:
        """The optimum of each row, or NaN where it has none."""
        problem = self.task.problem
        x = np.full((len(params), problem.n_variables), np.nan)
        if self.route is not None:
            x = self.route.solve(params, Guess.none(len(params))).x[:, : problem.n_variables]
        if (failed := np.isnan(x).any(1)).any():
            x[failed] = problem.solve(params[failed], n_jobs=self.task.n_jobs, cache=False).x
        return x

    def _optima(self, params: Tensor, otherwise: Tensor) -> Tensor:
        x = torch.as_tensor(self.solve(params.detach().cpu().numpy())).to(params)
        return x.where(x.isfinite(), otherwise)

    def forward(self, *batch: Tensor) -> Tensor:
        features, params, optima = batch
        reflected = 2 * self.model(features) - params
        cost = self.task.problem.cost
        loss = cost(optima, reflected) - cost(self._optima(reflected, optima), reflected)
        return loss.mean() / self.task.units.cost

    def validation_loss(self, *rows: Tensor) -> float:
        features, params, optima = rows
        x = self._optima(self.model(features), optima.mean(0))
        return float(self.task.problem.cost(x, params).mean()) / self.task.units.cost
