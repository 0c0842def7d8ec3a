"""Naming decisions after the user's columns of `y`, where each answers to one of them."""

import re
from itertools import groupby

import numpy as np
import torch

from estimators.task.derivatives import row_gradient
from ltof_gym.problems import Problem

#: An entry of a vector that has only a number: ``order[3]``, or the default ``x3``.
NUMBERED = re.compile(r"(.*)\[\d+\]|(x)\d+")
PROBED_PARAMETERS = 8


def decision_names(problem: Problem, labels: list[str], params: np.ndarray) -> list[str]:
    """The variables' names, with `labels` in each vector that pairs off with those parameters.

    A vector pairs off if parameter ``i`` acts on its entry ``i`` and on no other, as demands do on
    orders. Equal lengths alone may be chance.
    """
    names, count = list(problem.variable_names), len(labels)
    if labels == problem.parameter_names[:count] or len(set(labels)) < count:
        return names
    vectors, start = {}, 0
    for vector, group in groupby(names, _vector_of):
        length = len(list(group))
        if vector is not None and length == count:
            vectors[vector] = slice(start, start + count)
        start += length
    if not vectors:
        return names
    probed = np.unique(np.linspace(0, count - 1, PROBED_PARAMETERS).astype(int))
    acted_on, own = _acted_on(problem, params, probed), probed[:, None] == np.arange(count)
    for vector, entries in vectors.items():
        if np.array_equal(acted_on[:, entries], own):
            names[entries] = labels if len(names) == count else [f"{vector}[{n}]" for n in labels]
    return names


def _vector_of(name: str) -> str | None:
    return None if (match := NUMBERED.fullmatch(name)) is None else match[1] or match[2]


def _acted_on(problem: Problem, params: np.ndarray, probed: np.ndarray) -> np.ndarray:
    """For each `probed` parameter, the variables whose slope in cost or constraints it changes."""
    inside = np.clip(0.5, problem.lower, problem.upper)
    far, slopes = 100 * (1 + np.abs(params).max() + np.abs(inside).max()), []
    for extreme in (far, -far):
        rows = np.tile(params.mean(0), (len(probed), 1))
        rows[np.arange(len(probed)), probed] = extreme
        x = torch.tensor(np.tile(inside, (len(probed), 1)), requires_grad=True)
        cost, *constraints = problem.evaluate(x, torch.tensor(rows))
        slopes.append(row_gradient(cost + torch.cat(constraints, 1).square().sum(1), x).numpy())
    return ~np.isclose(slopes[0], slopes[1], rtol=1e-9, atol=0.0)
