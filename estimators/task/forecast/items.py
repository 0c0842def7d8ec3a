"""Features for a model that all items share."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.task.networks import outputs_of
from estimators.training.networks import Standardize, spread

#: A relative change that is far above rounding and far below any measurement's precision.
NUDGE, NUDGED_ROWS = 1e-12, 256


class ItemFeatures(nn.Module):
    """Turns each row into one row for each item, so that all items share a model.

    An item gets its own features, their mean over the row's items, their distance from the item's
    usual values, the columns that belong to no item, and `traits` that tell it from the others.
    """

    own: Tensor
    shared: Tensor
    traits: Tensor

    def __init__(self, X: np.ndarray, y: np.ndarray, own: np.ndarray, same_scale: bool) -> None:
        """`own`, of shape (items, features), says which columns of `X` belong to each item.

        Without `same_scale`, the distance counts in each item's own standard deviations.
        """
        super().__init__()
        self.register_buffer("own", torch.tensor(own.ravel()))
        self.register_buffer("shared", torch.tensor(np.delete(np.arange(X.shape[1]), own.ravel())))
        traits = np.column_stack([y.mean(0), y.std(0), np.arange(len(own))])
        self.register_buffer("traits", torch.tensor(traits))
        flat = X[:, own.ravel()]
        common = np.tile(spread(flat.reshape(-1, own.shape[1])), len(own))
        self.usual = Standardize(flat.mean(0), common if same_scale else spread(flat))

    def forward(self, rows: Tensor) -> Tensor:
        shape, flat = (len(rows), len(self.traits), -1), rows[:, self.own]
        own, unusual = flat.reshape(shape), self.usual(flat).reshape(shape)
        parts = [own, own.mean(1, keepdim=True), unusual, rows[:, None, self.shared], self.traits]
        return torch.cat([part.expand(shape) for part in parts], 2).flatten(0, 1)


class Contrasts(nn.Module):
    """How each item differs from the others of its row.

    It gives the `kept` columns, the `centred` ones less their mean over the row, and the steps in
    the `stepped` ones to the items before and after it, which matter where the items are hours.
    """

    kept: Tensor
    centred: Tensor
    stepped: Tensor

    def __init__(
        self, n_items: int, kept: np.ndarray, centred: np.ndarray, stepped: np.ndarray
    ) -> None:
        super().__init__()
        self.n_items = n_items
        for name, columns in (("kept", kept), ("centred", centred), ("stepped", stepped)):
            self.register_buffer(name, torch.tensor(columns))

    def forward(self, items: Tensor) -> Tensor:
        rows = items.reshape(-1, self.n_items, items.shape[1])
        centred, own = rows[..., self.centred], rows[..., self.stepped]
        padded = torch.cat([own[:, :1], own, own[:, -1:]], 1)
        contrasts = (
            centred - centred.mean(1, keepdim=True),
            padded[:, 2:] - own,
            padded[:, :-2] - own,
        )
        return torch.cat([rows[..., self.kept], *contrasts], 2).flatten(0, 1)


def item_features(X: np.ndarray, y: np.ndarray, own: np.ndarray, same_scale: bool) -> nn.Module:
    """`ItemFeatures`, and how each item stands out in its row, which a choice among them needs.

    A feature that is the same for all items of a row, such as the weekday, appears only once.
    """
    features, width = ItemFeatures(X, y, own, same_scale), own.shape[1]
    varying = np.flatnonzero(np.ptp(X[:, own], axis=1).any(0))
    compared = np.concatenate([varying, 2 * width + varying])
    if not len(compared):
        return features
    rest = 3 * width + np.arange(len(features.shared) + features.traits.shape[1])
    kept = np.concatenate([compared, width + np.arange(width), rest])
    return nn.Sequential(features, Contrasts(len(own), kept, compared, varying))


def without_rounding_noise(
    features: nn.Module, X: np.ndarray, items: np.ndarray
) -> Contrasts | None:
    """What drops the columns of `items`, the output of `features` for `X`, that hold only rounding.

    A fixed attribute less its usual value is such a column. Standardized, it would magnify the
    attribute's first real change without bound. It varies less than a nudge to `X` moves it.
    """
    sample = X[:: len(X) // NUDGED_ROWS + 1]
    nudged = sample * np.random.default_rng(0).normal(1, NUDGE, sample.shape)
    noise = (outputs_of(features, nudged) - outputs_of(features, sample)).abs().mean(0).numpy()
    kept = np.flatnonzero(items.std(0) >= noise)
    if len(kept) == items.shape[1]:
        return None
    return Contrasts(len(items) // len(X), kept, kept[:0], kept[:0])
