"""Learning the decision of lowest expected cost, where the parameters' mean is not enough."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.feasibility.base import Layer
from estimators.methods.projected import Geometry, ProjectedLearner, repeated
from estimators.task.folds import standard_error
from estimators.task.networks import Clip, outputs_of
from estimators.task.parameter_model import Estimate, distribution, estimates, fit_parameter_model
from estimators.task.task import Task
from estimators.training.networks import Standardize, spread
from ltof_gym.problems.translated.solved_recourse import SolvedFirstStage

#: Each simulated decision meets as many outcomes as hold this many values, within `OUTCOMES`. Few
#: outcomes seldom show a rare and dear shortfall. Where each one takes a solve, it meets the least.
OUTCOME_VALUES, OUTCOMES = 1024, (4, 16)
#: Simulated rows vary from the real ones: the mean by this share of an error, and the logarithm of
#: the spread by this much.
MEAN_JITTER, SPREAD_JITTER = 0.5, 0.15
#: Fewer validation rows confirm a correction by luck too often, since neighbours are alike.
CONFIRMING_ROWS = 256


class Summary(nn.Module):
    """A row's predictive distribution as ``[spread, mean, known parameters]``."""

    def __init__(self, estimate: Estimate, spread: nn.Module) -> None:
        super().__init__()
        self.estimate, self.spread = estimate, spread

    def forward(self, rows: Tensor) -> Tensor:
        params = self.estimate(rows)
        mean = params[:, : params.shape[1] - self.estimate.n_known]
        return torch.cat([self.spread(rows, mean), params], 1)


class Hedged(nn.Module):
    """Decides from the `forecast` distribution, plus a `correction` learned from real outcomes."""

    def __init__(self, forecast: nn.Module, head: nn.Module, correction: nn.Module) -> None:
        super().__init__()
        self.forecast, self.head, self.correction = forecast, head, correction

    def forward(self, rows: Tensor) -> Tensor:
        return self.head(self.forecast(rows)) + self.correction(rows)


def train_for_uncertainty(task: Task, layer: Layer, geometry: Geometry) -> nn.Module:
    """Train on outcomes drawn from each row's predictive distribution, then on the real ones.

    One outcome a row is a noisy guide, so the real ones only correct what the distribution misses,
    and only if the validation rows confirm that.
    """
    scenarios, sizes, _ = distribution(task)
    summary = Summary(fit_parameter_model(task), scenarios.spread)
    summaries = np.hstack([sizes, estimates(task)])
    scales = np.concatenate([sizes.mean(0), spread(task.y)])
    inputs = Standardize(summaries.mean(0), scales)
    head = task.network("expected cost", (128,), geometry.outputs, inputs)
    task.train(
        _SimulatingLearner(task, layer, head, geometry),
        ([repeated(torch.tensor(summaries))], None),
        "decisions",
        steps=1200,
        batch_size=layer.batch_size,
        learning_rate=2e-2,
    )
    correction = _confirmed_correction(task, layer, geometry, outputs_of(head, summaries))
    return nn.Sequential(summary, head) if correction is None else Hedged(summary, head, correction)


def _confirmed_correction(
    task: Task, layer: Layer, geometry: Geometry, start: Tensor
) -> nn.Module | None:
    if len(task.indices[1]) < CONFIRMING_ROWS:
        return None
    nothing = Standardize(np.zeros(task.problem.n_variables), task.units.scale)
    correction = task.network("correction", (64,), nothing)
    learner = _CorrectingLearner(task, layer, correction, geometry)
    rows, size = task.split(task.X, task.y, start), 2 * layer.batch_size
    task.train(learner, rows, "correction", steps=500, batch_size=size, weight_decay=1.0)
    features, params, start = rows[1]
    with torch.no_grad():
        gains = learner.paid(start, params) - learner.paid(start + correction(features), params)
    # The best of many epochs was chosen on these rows, so the evidence must be strong.
    if not gains.mean() > 3 * standard_error(gains.numpy()):
        return None
    seen = outputs_of(correction, task.X).numpy()
    return nn.Sequential(correction, Clip(seen.min(0), seen.max(0)))


class _SimulatingLearner(ProjectedLearner):
    """Its batches are `Summary` rows, which it varies so that new forecasts are no surprise."""

    def forward(self, *batch: Tensor) -> Tensor:
        forecast = distribution(self.task)
        count = forecast.held_out.shape[1]
        sizes, mean, known = batch[0].tensor_split([count, 2 * count], 1)
        mean = forecast.draw(mean, MEAN_JITTER * sizes)
        sizes = sizes * (SPREAD_JITTER * torch.randn_like(sizes[:, :1])).exp()
        # Between two rows' known parameters a convex problem stays feasible. The arcsine law
        # keeps most draws near one of the two.
        known = known.lerp(known.roll(1, 0), (torch.pi * torch.rand_like(sizes[:, :1])).sin() ** 2)
        problem = self.task.problem
        values = 0 if isinstance(problem, SolvedFirstStage) else OUTCOME_VALUES
        times = int(np.clip(values // (count + problem.n_variables), *OUTCOMES))
        self.drawn = forecast.draw(mean.repeat(times, 1), sizes.repeat(times, 1))
        return self.loss(
            self.model(torch.cat([sizes, mean, known], 1)), torch.cat([mean, known], 1)
        )

    def cost_and_slope(self, x: Tensor, params: Tensor) -> tuple[Tensor, Tensor]:
        times = len(self.drawn) // len(x)
        known = params[:, self.drawn.shape[1] :].repeat(times, 1)
        cost, slope = super().cost_and_slope(x.repeat(times, 1), torch.cat([self.drawn, known], 1))
        return cost.view(times, -1).mean(0), slope.view(times, *x.shape).mean(0)


class _CorrectingLearner(ProjectedLearner):
    """Its batches are features, true parameters and the decisions to correct."""

    def forward(self, *batch: Tensor) -> Tensor:
        features, params, start = batch
        return self.loss(start + self.model(features), params)

    def paid(self, raw: Tensor, params: Tensor) -> Tensor:
        """The priced cost of each row's projected decision."""
        return self.task.priced_cost(self.project(raw, params), params)

    def validation_loss(self, *rows: Tensor) -> float:
        features, params, start = rows
        return float(self.paid(start + self.model(features), params).mean())
