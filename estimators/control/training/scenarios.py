"""Training scenarios as tensors: where closed loops start, and what they see and meet."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from estimators.control.network.units import PolicyScaling
from estimators.control.training.task import PolicyTask
from ltof_gym.systems.series import windows

#: Steps that a scenario lasts beyond its first preview, where the data do not say.
CHAINED_STEPS = 120
MAX_ROWS = 8_000
#: This share of the rows is held out, and at most this many.
VALIDATION_SHARE, VALIDATION_ROWS = 0.1, 256
#: They lie in up to this many blocks, while the rows that overlap them are at most this share.
MAX_BLOCKS, OVERLAPPING_SHARE = 8, 0.15
#: Of those, no more are run than this over the squared number of states.
VALIDATION_WORK = 2e7
#: The share of training rows that `diversify` blends, and the poles that smooth what it adds.
BLENDED_SHARE, POLES = 0.5, (0.0, 0.7, 0.85, 0.95)
#: Smoothing flattens bursts, so what is added is scaled up by as much as this.
MOST_ADDED = 2.0


class Stretch(NamedTuple):
    """Some steps of a batch of loops, steps first and unit-free. `previews` has one step more."""

    previews: Tensor
    conditions: Tensor


class Scenarios:
    """Initial states, the signals that followed, and the plants and noise that a loop may meet.

    Attributes
    ----------
    starts : Tensor of shape (rows, n_states + n_memory)
    futures : Tensor of shape (rows, horizon + n_steps, n_signals)
        The true signals, less `centre` and over `scale`.
    errors : Tensor of shape (rows, horizon, n_signals), or None for exact previews
        What each row's preview got wrong, over `scale`.
    training_rows, validation_rows : Tensor of row numbers
        No training row holds a step of a validation row's signals, if the rows are in time order.
    """

    def __init__(
        self, task: PolicyTask, least_steps: int, units: PolicyScaling | None = None
    ) -> None:
        system, horizon, X, y, device = task.system, task.horizon, task.X, task.y, task.device
        self.system, self.horizon, layout = system, horizon, system.layout(horizon)
        self.plants = tuple(task.plants) or (system,)
        self.noise = task.noise if task.noise is not None and task.noise.any() else np.zeros(0)
        futures = layout.futures(X, y if system.n_signals else None, n_previews=1)
        kept = np.unique(np.linspace(0, len(X) - 1, MAX_ROWS).round().astype(int))
        x, previews, memory = layout.split(X[kept])
        errors, length = previews - futures[kept, :horizon], futures.shape[1]
        if length < horizon + least_steps:
            # The row that many steps later is the true sequel, where rows are one step apart.
            needed = horizon + max(least_steps, CHAINED_STEPS)
            later = kept[:, None] + length * np.arange(math.ceil(needed / length))
            futures = np.concatenate([futures[rows % len(X)] for rows in later.T], 1)[:, :needed]
        else:
            futures = futures[kept]
        self.n_steps, self.centre = futures.shape[1] - horizon, futures.mean((0, 1))
        deviation, size = futures.std((0, 1)), np.abs(self.centre)
        self.scale = np.where(deviation > 1e-9 * size, deviation, size + (size == 0))
        if units is not None:
            self.centre, self.scale = units.signal_centre, units.signal_scale

        self.starts = torch.tensor(np.hstack([x, memory]), device=device)
        self.futures = torch.tensor((futures - self.centre) / self.scale).float().to(device)
        self.range = self.futures.amin((0, 1)), self.futures.amax((0, 1))
        self.errors = torch.tensor(errors / self.scale).to(self.futures) if errors.any() else None
        training, held_out = (
            torch.tensor(rows, device=device) for rows in _split(futures, horizon)
        )
        stride = math.ceil(len(held_out) * system.n_states**2 / VALIDATION_WORK)
        self.training_rows, self.validation_rows = training, held_out[::stride]

    @property
    def is_certain(self) -> bool:
        """Whether the model and the preview say exactly what the next state will be."""
        misreads = self.errors is not None and bool(self.errors[:, 0].any())
        return not (misreads or len(self.noise) or self.plants != (self.system,))

    @property
    def condition_widths(self) -> list[int]:
        """The parts of a step's conditions.

        They are its true signals and the next step's, the same as previewed if that differs, a
        standard normal shock for each state if there is noise, and the number of the plant.
        """
        pair = 2 * self.system.n_signals
        return [pair, pair * (self.errors is not None), len(self.noise), int(len(self.plants) > 1)]

    def signals(self, rows: Tensor | slice = slice(None), n_steps: int | None = None) -> np.ndarray:
        """The true signals of some rows, in their own units."""
        return self.centre + self.scale * self.futures[rows, :n_steps].cpu().numpy()

    def scaling(self) -> PolicyScaling:
        """The units that suit these starts and signals."""
        starts, signals = self.starts.cpu().numpy(), self.signals(n_steps=1)[:, 0]
        return PolicyScaling(self.system, starts, signals, self.centre, self.scale)

    def sample(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first state and signals of some rows, each with an action drawn at random."""
        system, rows = self.system, self.draw(count)
        signals = self.signals(rows, 1)[:, 0]
        scales, drawn = system.scales.given(signals), torch.rand(count, system.n_actions).numpy()
        action = system.actions.admissible(scales.action_center + scales.action * (2 * drawn - 1))
        return self.starts[rows, : system.n_states].cpu().numpy(), action, signals

    def diversify(self, rng: np.random.Generator) -> None:
        """Blend some training rows' disturbances with a smoothed copy of other rows'.

        A network is arbitrary on patterns that it never met, such as a small steady load where
        the data hold only bursts. Blends show it those, and stay within the range of the data.
        """
        from scipy.signal import lfilter

        futures, training = self.futures.cpu().numpy(), self.training_rows.cpu().numpy()
        loads = futures[..., : self.system.n_disturbances]
        if not loads.size:
            return
        chosen = rng.permutation(training)[: int(BLENDED_SHARE * len(training))]
        low, usual, high = np.quantile(loads[training, : self.horizon], [0, 0.5, 1], axis=(0, 1))
        for rows, pole in zip(np.array_split(chosen, len(POLES)), POLES, strict=True):
            if not len(rows):
                continue
            others = loads[rng.choice(training, len(rows))] - usual
            mean = others.mean(1, keepdims=True)
            smooth = mean + lfilter([1 - pole], [1, -pole], others - mean, axis=1)
            own, added = rng.random((2, len(rows), 1, loads.shape[2]))
            blend = usual + own * (loads[rows] - usual) + MOST_ADDED * added * smooth
            loads[rows] = blend.clip(low, high)
        self.futures = torch.tensor(futures).to(self.futures)

    def draw(self, count: int) -> Tensor:
        """Training rows at random."""
        return self.training_rows[torch.randint(len(self.training_rows), (count,))]

    def stretch(
        self,
        rows: Tensor,
        first: Tensor | int,
        n_steps: int,
        mixed: tuple[Tensor, Tensor] | None = None,
        generator: torch.Generator | None = None,
    ) -> Stretch:
        """`n_steps` of these rows from their step `first`.

        `mixed` holds a second row for each, and its share in the signals. `generator` draws noise.
        """
        steps = (
            torch.arange(n_steps + self.horizon, device=rows.device) + (rows * 0 + first)[:, None]
        )
        series, k = self.futures[rows[:, None], steps], self.system.n_signals
        if mixed is not None:
            series = series.lerp(self.futures[mixed[0][:, None], steps], mixed[1][:, None, None])
            series = series.clamp(*self.range)
        strides = (k, series.stride(0), 1)
        previews = series.as_strided(
            (n_steps + 1, len(rows), self.horizon * k), strides
        ).contiguous()
        parts = [series.as_strided((n_steps, len(rows), 2 * k), strides)]
        if self.errors is not None:
            issued = (rows + steps.T[: n_steps + 1]) % len(self.errors)
            previews = previews + self.errors[issued].flatten(2)
            following = k * min(1, self.horizon - 1)
            parts += [previews[:-1, :, :k], previews[:-1, :, following : following + k]]
        if len(self.noise):
            shocks = torch.randn(n_steps, len(rows), len(self.noise), generator=generator)
            parts.append(shocks.to(series))
        if len(self.plants) > 1:
            parts.append((rows % len(self.plants)).to(series).expand(n_steps, -1)[..., None])
        return Stretch(previews, torch.cat(parts, 2))


def _split(futures: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """The training rows, less those that overlap a held-out one; and the held-out rows.

    One block may hold a single kind of weather, so there are several if the rows can be spared.
    The first is at the start, since a log's latest rows are the most like what is to come.
    """
    rows, length = np.arange(len(futures)), futures.shape[1]
    count = min(VALIDATION_ROWS, int(VALIDATION_SHARE * len(rows)))
    if not count:
        return rows, rows
    near, width = rows[count : min(count + length, len(rows) // 2)], max(horizon, 4)
    # Padded, so that a row which begins in the very last steps is matched on those alone.
    held = np.pad(futures[count - 1], ((0, width - 1), (0, 0)), constant_values=np.nan)
    seen = windows(held[None], width)
    overlaps = ((seen == futures[near, None, :width]) | np.isnan(seen)).all((2, 3)).any(1)
    skipped = int(np.logical_and.accumulate(overlaps).sum()) if futures.size else 0
    n_blocks = int(np.clip(OVERLAPPING_SHARE * len(rows) / (2 * skipped + 1), 1, MAX_BLOCKS))
    period, size = len(rows) // n_blocks, max(1, count // n_blocks)
    block = np.minimum(rows // period, n_blocks - 1)
    place = rows - period * block
    is_clear = (place >= size + skipped) & ((place < period - skipped) | (block == n_blocks - 1))
    return rows[is_clear], rows[place < size]
