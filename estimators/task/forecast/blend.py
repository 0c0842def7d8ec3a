"""A ridge regression, plus those nonlinear models of its residuals that held-out rows confirm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from estimators.task.folds import Fold, standard_error
from estimators.task.forecast.design import (
    DesignMatrix,
    ForecastFit,
    affine,
    judged_rows,
    with_unjudged,
)
from estimators.task.forecast.residuals import Member, Residuals
from estimators.task.forecast.ridge import fit_ridge
from estimators.task.networks import Clip, outputs_of
from estimators.task.task import Task
from estimators.training.networks import Standardize, spread

#: Fits a nonlinear model, given those that were fitted before it.
type MemberFitter = Callable[[Task, Residuals, list[Member]], Member]

#: With fewer rows, held-out errors can't tell a nonlinear model's gain from luck.
MIN_ROWS = 64
#: A member must lower the error by this share of it (or of what is explained, if that is less),
#: and by this many standard errors.
MIN_GAIN, MIN_EVIDENCE = 0.003, 0.5
#: The whole blend must beat a constant by this many. Slow features match slow targets by chance,
#: and then lead far astray as they wander on.
BLEND_EVIDENCE = 2.0


class Blend(nn.Module):
    """The sum of `terms` over the same features, in the targets' units."""

    def __init__(
        self, features: nn.Module, terms: list[nn.Module], centre: np.ndarray, scale: np.ndarray
    ) -> None:
        super().__init__()
        self.features, self.terms = features, nn.ModuleList(terms)
        self.outputs = Standardize(centre, scale)

    def forward(self, rows: Tensor) -> Tensor:
        features = self.features(rows)
        first, *others = (term(features) for term in self.terms)
        return self.outputs.inverse(sum(others, first).reshape(len(rows), -1))


@dataclass(frozen=True, eq=False)
class Inputs:
    """The features of a task, and how its rows are weighted and held out.

    With `same_scale`, all targets are taken to be in one unit; else each has its own.
    """

    module: nn.Module
    features: np.ndarray
    weights: np.ndarray
    folds: list[Fold]
    same_scale: bool = False

    def design(
        self, targets: np.ndarray, same_level: bool = False
    ) -> tuple[DesignMatrix, np.ndarray, np.ndarray]:
        """The design for `targets`, and the centre and scale that it divides out.

        With `same_level`, items that share a model share their centre and their scale too.
        """
        count, same_level = targets.shape[1], same_level and len(self.features) > len(targets)
        centre = np.full(count, targets.mean()) if same_level else targets.mean(0)
        scale = spread(targets)
        if same_level or self.same_scale:
            scale = np.full(count, spread((targets - centre + centre.mean()).reshape(-1, 1)))
        design = DesignMatrix.of(
            self.features, (targets - centre) / scale, self.weights, self.folds
        )
        # A target that never varied stays as it was, whatever a shared model says.
        return design, centre, scale * (np.ptp(targets, axis=0) > 0)


def fit_blend(
    task: Task,
    inputs: Inputs,
    targets: np.ndarray,
    fitters: Sequence[MemberFitter] = (),
    *,
    reweightings: int = 0,
    of_errors: bool = False,
) -> ForecastFit:
    """Stacked regression of `targets`, with non-negative weights on out-of-fold estimates.

    With `of_errors` the targets come from another fit's errors, and all folds share
    their mean. A fold's own mean leans away from its block, and would do so a second time. Such
    targets are noisy, so items differ only as their features explain, and the model stays within
    the range of its held-out estimates.
    """
    design, centre, scale = inputs.design(targets, same_level=of_errors)
    ridge = fit_ridge(design, reweightings, same_mean=of_errors)
    held_out = design.out_of_fold(ridge.predict)
    terms: list[nn.Module] = [affine(ridge.coefficients[-1], ridge.intercepts[-1])]
    names, errors = ["ridge"], design.targets[design.judged] - held_out
    if fitters and len(design.features) >= MIN_ROWS and np.abs(errors).max() > 1e-6:
        residuals = Residuals(ridge, errors, len(design.features) // len(targets))
        members: list[Member] = []
        for fitter in fitters:
            if not task.history.interrupted:
                members.append(fitter(task, residuals, members))
        for member, shares in _confirmed(residuals, members):
            terms.append(residuals.term(member, shares))
            held_out += np.tensordot(shares, residuals.parts(member.held_out), 1) @ residuals.axes
            names.append(member.name)
    # A drift was confirmed on later rows, and folds that train on both sides of a block hide it.
    if not of_errors and len(targets) >= MIN_ROWS and "half_life" not in task.findings:
        means = [
            np.average(design.targets[rows], 0, design.weights[rows]) for rows in design.fitted
        ]
        usual = design.out_of_fold(lambda fold, rows: np.tile(means[fold], (len(rows), 1)))
        if not _is_clearly_better(design, held_out, usual):
            constant = affine(np.zeros_like(ridge.coefficients[-1]), means[-1])
            terms, held_out, names = [constant], usual, ["the mean"]
    model: nn.Module = Blend(inputs.module, terms, centre, scale)
    judged = judged_rows(inputs.folds)
    held_out = held_out.reshape(len(judged), -1) * scale + centre
    if of_errors:
        model = nn.Sequential(model, Clip(held_out.min(0), held_out.max(0)))
    if len(judged) < len(targets):
        held_out = with_unjudged(targets, outputs_of(model, task.X).numpy(), judged, held_out)
    return ForecastFit(model, held_out, judged, " + ".join(names))


def _is_clearly_better(design: DesignMatrix, first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the `first` estimate of the judged rows has the lower error, beyond chance."""
    errors = np.square(design.targets[design.judged] - [first, second]).mean(2)
    gains = (errors[1] - errors[0]) * design.weights[design.judged]
    return bool(gains.mean() > BLEND_EVIDENCE * standard_error(gains))


def _confirmed(residuals: Residuals, members: list[Member]) -> list[tuple[Member, np.ndarray]]:
    """Backward elimination: the members whose loss would be felt, with their weights."""
    design = residuals.design
    targets = design.targets[design.judged] / np.linalg.norm(residuals.axes[0])
    variance = residuals.weights @ np.square(targets).sum(1)
    while members:
        estimates = [member.held_out for member in members]
        shares, losses = residuals.blend(estimates)
        needed = MIN_GAIN * min(losses.sum(), max(variance - losses.sum(), 0.0)) / len(losses)
        margins = []
        for k in range(len(members)):
            gains = residuals.blend(estimates[:k] + estimates[k + 1 :])[1] - losses
            margins.append(gains.mean() - max(needed, MIN_EVIDENCE * standard_error(gains)))
        if min(margins) > 0:
            return list(zip(members, shares, strict=True))
        members = [member for k, member in enumerate(members) if k != np.argmin(margins)]
    return []
