"""The default method for continuous problems."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.feasibility.base import Layer
from estimators.methods.base import Method
from estimators.methods.basins import add_basins
from estimators.methods.projected import Geometry, ProjectedLearner, repeated
from estimators.methods.refinement import Refined, Refinement
from estimators.methods.stochastic import train_for_uncertainty
from estimators.task.parameter_model import estimates, fit_parameter_model
from estimators.task.task import Task
from estimators.training.networks import Standardize

#: A gradient step must save this share of the regret that the estimate's errors cause.
REGRET_SHARE = 0.006
#: The values that a batch may hold, and the sample for choosing the steps. Wide rows average out
#: by themselves.
BATCH_VALUES, TUNING_VALUES = 2**18, 2**20


class Direct(Method):
    """Minimize the cost of the projected decision, with no solved labels.

    If the parameters are known, or the cost is affine in them and no constraint holds them, the
    best decision is the optimum for their conditional mean. The network then learns that optimum
    from a squared-error estimate, so noise in `y` can't mislead it. Otherwise it learns the
    decision with the lowest expected cost.

    Parameters
    ----------
    refine : bool, default=True
        Follow the network with up to five projected gradient steps, where the mean is enough and
        the constraints are linear. For a nonconvex cost, also try other basins.
    """

    def __init__(self, refine: bool = True) -> None:
        self.refine = refine

    def train(self, task: Task, layer: Layer) -> nn.Module:
        geometry = Geometry(task, layer)
        if not (task.known or task.problem.mean_suffices):
            return train_for_uncertainty(task, layer, geometry)
        refine = self.refine and layer.projects
        hidden, steps = ((64,), 700) if refine else ((128, 128), 2000)
        params = torch.tensor(estimates(task))
        predictor: nn.Module = nn.Identity()
        if task.known:
            proxy = task.network("decisions", hidden, geometry.outputs)
        else:
            predictor = fit_parameter_model(task)
            proxy = task.network("proxy", hidden, geometry.outputs, Standardize.of(task.y))
        learner = _BlendingLearner(task, layer, proxy, geometry, params)
        training, validation = task.split(params, params)
        widest = int(np.clip(BATCH_VALUES // task.problem.n_variables, 8, 128))
        task.train(
            learner,
            ([repeated(part, 16 * widest) for part in training], validation),
            "decisions",
            steps=steps,
            batch_size=min(layer.batch_size, widest),
            learning_rate=2e-2 if refine else 1e-2,
        )
        if not refine or task.history.interrupted:
            return nn.Sequential(predictor, proxy)
        return Refined(predictor, proxy, _tuned_refinement(learner, params))


@torch.no_grad()
def _tuned_refinement(learner: _BlendingLearner, params: Tensor) -> Refinement:
    """The steps and basins that improve the trained network on the estimates `params`."""
    task, step, n_rows = learner.task, learner.geometry.step, 4 * learner.layer.batch_size
    problem, refinement = task.problem, Refinement(task, learner.layer)
    n_rows = min(n_rows, max(16, TUNING_VALUES // problem.n_variables))

    def decide(given: Tensor) -> Tensor:
        return learner.project(learner.model(given), given)

    held = task.indices[1][:n_rows]
    truth = torch.tensor(task.y[held])
    regret = problem.cost(decide(params[held]), truth) - problem.cost(decide(truth), truth)
    sample = params[task.rng.permutation(len(params))[:n_rows]]
    if len(sample) < n_rows:
        sample = learner.blend(sample[torch.randint(len(sample), (n_rows,))])
    x = decide(sample)
    floor, layer = REGRET_SHARE * float(regret.nanmean()), learner.layer
    refinement.choose_steps(x, sample, step, floor)
    if problem.quadratic_cost is not None:
        proposed = layer(learner.model(sample), layer.visible(sample))
        refinement.try_unprojected(proposed, sample, floor)
    if problem.quadratic_cost is None and not getattr(problem, "convex", False):
        add_basins(refinement, task, x, sample, step)
    return refinement


class _BlendingLearner(ProjectedLearner):
    """Needs no labels, so it trains on blends of the rows: an endless supply of new cases."""

    mean: Tensor
    low: Tensor
    high: Tensor
    may_constrain: Tensor

    def __init__(
        self, task: Task, layer: Layer, model: nn.Module, geometry: Geometry, params: Tensor
    ) -> None:
        super().__init__(task, layer, model, geometry)
        self.register_buffer("mean", params.mean(0))
        self.register_buffer("low", params.amin(0))
        self.register_buffer("high", params.amax(0))
        problem = task.problem
        start = 0 if problem.has_uncertain_constraints else problem.n_unknown
        self.register_buffer("may_constrain", torch.arange(problem.n_parameters) >= start)

    def blend(self, params: Tensor) -> Tensor:
        """New parameters, each made of two rows."""
        share, others = torch.rand_like(params[:, :1]), params.roll(1, 0)
        # A rotation keeps the mean and the covariance.
        rotated = (params - self.mean) * share.cos() + (others - self.mean) * share.sin()
        rotated = (self.mean + rotated).clamp(self.low, self.high)
        # Only between two rows is a convex problem sure to stay feasible.
        return torch.where(self.may_constrain, params.lerp(others, share**3 / 2), rotated)

    def forward(self, *batch: Tensor) -> Tensor:
        params = self.blend(batch[1])
        return self.loss(self.model(params), params)
