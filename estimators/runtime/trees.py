"""An ensemble of decision trees as one tensor operation, which a program holds as one step."""

from typing import Any

import torch
from torch import Tensor

#: The most leaf values that are held at once.
CHUNK_VALUES = 2**20


def tree_sum(x: Tensor, columns: Tensor, thresholds: Tensor, leaves: Tensor) -> Tensor:
    """The sum of the leaves that each row reaches in complete binary trees, without a gradient.

    Nodes are in heap order: from node ``k`` a row goes to ``2k + 2`` if its entry in the node's
    column exceeds the node's threshold, and otherwise to ``2k + 1``.

    Parameters
    ----------
    x : Tensor of shape (rows, n_features)
    columns, thresholds : Tensor of shape (n_trees, 2**depth - 1)
    leaves : Tensor of shape (n_trees, 2**depth, n_outputs)
    """
    if torch.overrides.has_torch_function((x,)):
        traced: Any = torch.overrides.handle_torch_function
        return traced(tree_sum, (x,), x, columns, thresholds, leaves)
    n_trees, n_splits = columns.shape
    trees = torch.arange(n_trees, device=x.device)
    sums = []
    for rows in x.detach().split(max(1, CHUNK_VALUES // (8 * n_trees))):
        node = trees.new_zeros(len(rows), n_trees)
        for _ in range(n_splits.bit_length()):
            at = node + trees * n_splits
            node = 2 * node + 1 + (rows.gather(1, columns.take(at)) > thresholds.take(at))
        reached = node - n_splits + trees * (n_splits + 1)
        sums.append(torch.nn.functional.embedding_bag(reached, leaves.flatten(0, 1), mode="sum"))
    return torch.cat(sums)
