"""Networks that read and write raw units, and the scaling on either side of them."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from estimators.training.networks import MLP, Standardize

#: Beyond this many features, decorrelating them costs more than the network.
MAX_WHITENED = 512
CHUNK_ROWS = 8_192
#: A column is heavy-tailed if its deviation is this many times its interquartile range.
HEAVY = 3.0


class Whiten(nn.Module):
    """Standardizes and decorrelates features, less fully where there are few rows."""

    rotation: Tensor

    def __init__(self, rows: np.ndarray) -> None:
        super().__init__()
        self.standardize = Standardize.of(rows)
        scaled = self.standardize(torch.tensor(rows))
        variances, axes = torch.linalg.eigh(scaled.T @ scaled / len(rows))
        floor = (rows.shape[1] / len(rows)) ** 2 / 10
        gains = ((1 + floor) / (variances.clamp(min=0) + floor)).sqrt()
        # A direction that never varied says nothing, and must not amplify later noise.
        gains[variances < 1e-12] = 0.0
        self.register_buffer("rotation", axes * gains @ axes.T)

    def forward(self, x: Tensor) -> Tensor:
        return self.standardize(x) @ self.rotation


class Tails(nn.Module):
    """Appends a logarithmic copy of each heavy-tailed column.

    Standardized, such a column is nearly constant in most rows.
    """

    columns: Tensor

    def __init__(self, columns: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(columns))
        self.standardize = Standardize(centre, scale)

    @classmethod
    def of(cls, rows: np.ndarray) -> Tails | None:
        """The module for `rows`, if any column needs it."""
        low, middle, high = np.quantile(rows[:: len(rows) // CHUNK_ROWS + 1], [0.25, 0.5, 0.75], 0)
        heavy = np.flatnonzero((rows.std(0) > HEAVY * (high - low)) & (high > low))
        # A column that crowds against its least value, as sizes do, is measured from there.
        least = rows.min(0)
        crowded = 3 * (low - least) < high - low
        centre = np.where(crowded, least, middle)
        scale = np.where(crowded & (low > least), (low - least) / 10, high - low)
        return cls(heavy, centre[heavy], scale[heavy]) if len(heavy) else None

    def forward(self, x: Tensor) -> Tensor:
        scaled = self.standardize(x[:, self.columns])
        return torch.cat([x, scaled.sign() * scaled.abs().log1p()], 1)


def input_scaling(rows: np.ndarray, network: Any = None) -> nn.Module:
    """The scaling of features. A user's own module may rely on each column's meaning."""
    if not (network is None or isinstance(network, Sequence)):
        return Standardize.of(rows)
    tails = Tails.of(rows)
    rows = rows if tails is None else outputs_of(tails, rows).numpy()
    scaling = Whiten(rows) if rows.shape[1] <= MAX_WHITENED else Standardize.of(rows)
    return scaling if tails is None else nn.Sequential(tails, scaling)


class ScaledNetwork(nn.Module):
    """``outputs.inverse(network(inputs(rows)))``. Only `network` trains, in float32."""

    #: In units of the outputs' spread. It keeps later layers exact for any finite input.
    LIMIT = 1e4

    def __init__(self, inputs: nn.Module, network: nn.Module, outputs: Standardize) -> None:
        super().__init__()
        self.inputs, self.network, self.outputs = inputs, network, outputs
        self.limits: nn.Module = nn.Identity()

    def scaled(self, rows: Tensor) -> Tensor:
        """The output in units of its spread."""
        return self.network(self.inputs(rows).to(next(self.network.parameters()).dtype))

    def forward(self, rows: Tensor) -> Tensor:
        scaled = self.scaled(rows).clamp(-self.LIMIT, self.LIMIT)
        return self.limits(self.outputs.inverse(scaled.to(rows.dtype)))


class Clip(nn.Module):
    """Holds each column between its bounds."""

    lower: Tensor
    upper: Tensor

    def __init__(self, lower: np.ndarray, upper: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("lower", torch.tensor(lower, dtype=torch.float64))
        self.register_buffer("upper", torch.tensor(upper, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        return x.clamp(self.lower, self.upper)


@torch.no_grad()
def outputs_of(model: nn.Module, rows: np.ndarray | Tensor) -> Tensor:
    """The outputs of `model` for any number of rows, a chunk at a time."""
    parts = (rows[start : start + CHUNK_ROWS] for start in range(0, len(rows), CHUNK_ROWS))
    return torch.cat([model(torch.asarray(part, copy=True)) for part in parts])


def build_network(recipe: Any, n_inputs: int, n_outputs: int) -> nn.Module:
    """A new network from hidden widths, a module to copy, or ``recipe(n_inputs, n_outputs)``."""
    if isinstance(recipe, Sequence) and not isinstance(recipe, str):
        if not all(isinstance(width, int | np.integer) and 0 < width <= 8192 for width in recipe):
            raise ValueError(f"network's widths must be whole numbers from 1 to 8192: {recipe}.")
        network = MLP(n_inputs, n_outputs, recipe)
        # The untrained network answers with the centre of its outputs.
        nn.init.zeros_(network.head.weight)
        nn.init.zeros_(network.head.bias)
        return network
    if not callable(recipe):
        raise ValueError(
            "network must be hidden widths such as (128, 128), a torch module, or a function of "
            f"(n_inputs, n_outputs) that returns one, not {recipe!r}."
        )
    module = copy.deepcopy(recipe) if isinstance(recipe, nn.Module) else recipe(n_inputs, n_outputs)
    try:
        with torch.no_grad():
            _, width = module.float().eval()(torch.zeros(2, n_inputs)).shape
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"network must map rows of {n_inputs} inputs to rows: {error}") from error
    if width == n_outputs and list(module.parameters()):
        return module
    return nn.Sequential(module, nn.Linear(width, n_outputs))
