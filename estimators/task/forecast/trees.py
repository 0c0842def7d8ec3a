"""Gradient boosting of regression trees, on the ridge's residuals."""

import time
from typing import Any

import numpy as np
import sklearn
import torch
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor
from torch import Tensor, nn

from estimators.runtime.trees import tree_sum
from estimators.task.forecast.residuals import Member, Residuals
from estimators.task.task import Task

LEARNING_RATE, LEAF_ROWS, FEATURE_SHARE = 0.15, 10, 0.5
#: A tree grows on this share of the rows, but on no more rows than this or an eighth of all.
ROW_SHARE, MAX_ROWS = 0.7, 4000
#: Searching for the best thresholds finds sharp steps, but sorts. Beyond this many values of the
#: features, a growing share of the trees draw their thresholds at random.
EXACT_VALUES = 2**16
#: Leaves hold this many principal components; splits look at this many random mixtures of them.
MAX_RANK, SKETCH = 32, 3
#: Boosting ends once `PATIENCE` rounds have lowered the blend's held-out error by under `PROGRESS`.
MAX_ROUNDS, PATIENCE, PROGRESS = 200, 8, 0.002
#: The comparisons that one row's forecast may take.
MAX_COMPARISONS = 2**16


class Trees(nn.Module):
    """The sum of complete binary trees, held in the arrays that `tree_sum` reads."""

    columns: Tensor
    thresholds: Tensor
    leaves: Tensor

    def __init__(self, columns: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(columns))
        self.register_buffer("thresholds", torch.tensor(thresholds))
        self.register_buffer("leaves", torch.tensor(leaves, dtype=torch.float32).double())

    def forward(self, features: Tensor) -> Tensor:
        return tree_sum(features, self.columns, self.thresholds, self.leaves)


class _Booster:
    """The trees of one member, and their sum on every row."""

    def __init__(self, residuals: Residuals, member: int, features: np.ndarray, seed: Any) -> None:
        design = residuals.design
        self.features, self.weights, self.random = features, design.weights, seed
        self.rows = design.fitted[design.members[member]]
        self.targets = residuals.values[member, :, :MAX_RANK]
        self.total = np.zeros_like(self.targets)
        self.trees: list[tuple[Any, np.ndarray]] = []

    def grow(self, depth: int) -> None:
        count = min(int(ROW_SHARE * len(self.rows)) + 1, max(MAX_ROWS, len(self.rows) // 8))
        rows = self.random.permutation(self.rows)[:count]
        errors, weights = self.targets[rows] - self.total[rows], self.weights[rows]
        rank, weights = errors.shape[1], weights / weights.mean()
        sketch = errors @ self.random.normal(size=(rank, SKETCH)) if rank > SKETCH else errors
        period = 1 + count * self.features.shape[1] // EXACT_VALUES
        tree = DecisionTreeRegressor(
            splitter="random" if len(self.trees) % period else "best",
            max_depth=depth,
            min_samples_leaf=LEAF_ROWS,
            max_features=FEATURE_SHARE,
            random_state=self.random,
        )
        tree = tree.fit(self.features[rows], sketch, weights, check_input=False).tree_
        reached = tree.apply(self.features)
        shape = tree.node_count, count
        in_leaf = sparse.csc_array((weights, reached[rows], np.arange(count + 1)), shape)
        # A leaf's mean is shrunk as if it also held a few rows without error.
        means = (in_leaf @ errors) / (tree.weighted_n_node_samples + LEAF_ROWS)[:, None]
        values = (LEARNING_RATE * means).astype(np.float32)
        self.total += values[reached]
        self.trees.append((tree, values))


def fit_trees(task: Task, residuals: Residuals, rivals: list[Member]) -> Member:
    """Boost for as long as that improves the blend with `rivals`. A round counts as an epoch."""
    design, random = residuals.design, np.random.RandomState(task.rng.integers(2**31 - 1))
    features = design.features.astype(np.float32)
    boosters = [_Booster(residuals, k, features, random) for k in range(len(design.members))]
    final, rank = boosters[design.averaged], boosters[0].targets.shape[1]
    depth = int(np.clip(np.log2(len(features) / LEAF_ROWS / np.sqrt(rank)), 3, 8))
    comparisons = len(features) // len(task.X) * len(final) * depth
    n_rounds = min(task.epochs or MAX_ROUNDS, max(PATIENCE, MAX_COMPARISONS // comparisons))
    readout, others = np.eye(rank, len(residuals.axes)), [rival.held_out for rival in rivals]
    deadline = task.halfway()
    losses, best = [residuals.blend(others)[1].sum()], None
    for done in range(1, n_rounds + 1):
        with sklearn.config_context(skip_parameter_validation=True):
            for booster in boosters:
                booster.grow(depth)
        held_out = design.out_of_fold(lambda k, rows: boosters[k].total[rows]) @ readout
        loss = residuals.blend([*others, held_out])[1].sum()
        if best is None or loss < losses[-1]:
            best = done, held_out
        losses.append(min(loss, losses[-1]))
        stalled = done >= PATIENCE and losses[-1] > (1 - PROGRESS) * losses[-1 - PATIENCE]
        if stalled or time.perf_counter() > deadline:
            break
    assert best is not None
    trees = [_completed(*tree, depth) for booster in final for tree in booster.trees[: best[0]]]
    body = Trees(*map(np.array, zip(*trees, strict=True)))
    return Member("trees", best[1], body, readout / len(final), np.zeros(len(residuals.axes)))


def _completed(tree: Any, values: np.ndarray, depth: int) -> tuple[np.ndarray, ...]:
    """A scikit-learn tree in heap order. A leaf above the last level sends every row left."""
    nodes, columns, thresholds = np.zeros(1, int), [], []
    for _ in range(depth):
        children = np.stack([tree.children_left[nodes], tree.children_right[nodes]], 1)
        is_leaf = children[:, 0] < 0
        columns.append(np.where(is_leaf, 0, tree.feature[nodes]))
        thresholds.append(np.where(is_leaf, np.finfo(np.float32).max, tree.threshold[nodes]))
        nodes = np.where(is_leaf[:, None], nodes[:, None], children).ravel()
    return np.concatenate(columns), np.concatenate(thresholds), values[nodes]
