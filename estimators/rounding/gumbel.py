"""Rounding as a choice among categories."""

import torch
from torch import Tensor, nn

from estimators.rounding.base import (
    Levels,
    Rounding,
    RoundingLayer,
    pick,
    straight_through,
)
from ltof_gym._core.settings import require_positive


class GumbelRounding(Rounding):
    """Any set of values, such as {0, 1, 5}, by the Gumbel-softmax of Jang et al.

    Each value has a log-score. Training adds Gumbel noise, takes the best value, and follows
    the gradient of the mean value under ``softmax((log_score + noise) / temperature)``.
    Evaluation takes the best value without noise.

    Parameters
    ----------
    temperature : float, default=0.5
        A lower temperature is closer to the true choice, and noisier.
    pull : float, default=4
        A log-score is a linear function of the features, less `pull` times the squared
        distance from the relaxed value, counted in mean gaps. With 0 the features alone decide.
    """

    def __init__(self, temperature: float = 0.5, pull: float = 4.0) -> None:
        self.temperature = temperature
        self.pull = pull

    def build(self, levels: Levels, n_features: int) -> RoundingLayer:
        require_positive(temperature=self.temperature)
        if self.pull != 0:
            require_positive(pull=self.pull)
        return GumbelLayer(levels, n_features, self.temperature, self.pull)


class GumbelLayer(RoundingLayer):
    """See `GumbelRounding`."""

    gap: Tensor
    padding: Tensor

    def __init__(self, levels: Levels, n_features: int, temperature: float, pull: float) -> None:
        super().__init__(levels)
        self.temperature, self.pull = temperature, pull
        self.scores = nn.Linear(n_features, self.levels.numel())
        if pull:
            for parameter in self.scores.parameters():
                nn.init.zeros_(parameter)
        gap = (self.levels[:, -1] - self.levels[:, 0]) / (self.counts - 1)
        self.register_buffer("gap", torch.where(gap > 0, gap, 1.0)[:, None])
        self.register_buffer("padding", torch.arange(self.levels.shape[1]) >= self.counts[:, None])

    def log_scores(self, relaxed: Tensor, features: Tensor) -> Tensor:
        """The log-score of each value of each input, without noise."""
        distance = (relaxed[..., None] - self.levels.to(relaxed)) / self.gap.to(relaxed)
        learned = self.scores(features).reshape(distance.shape)
        return torch.where(self.padding, -1e30, learned - self.pull * distance * distance)

    def forward(self, relaxed: Tensor, features: Tensor) -> Tensor:
        scores = self.log_scores(relaxed, features)
        if self.training:
            scores = scores - (-torch.rand_like(scores).clamp(min=1e-20).log()).log()
        levels = self.levels.to(relaxed)
        hard = pick(levels, scores.argmax(-1))
        if not scores.requires_grad:
            return hard
        shares = torch.softmax(scores / self.temperature, -1)
        return straight_through(hard, (shares * levels).sum(-1))
