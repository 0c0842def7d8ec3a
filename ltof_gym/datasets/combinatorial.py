"""Knapsack and shortest path with unknown costs, written in cvxpy.

The costs follow the polynomial model of Elmachtoub and Grigas (2022), as in the PyEPO benchmarks.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from ltof_gym._core.settings import as_count
from ltof_gym.datasets.features import generator
from ltof_gym.problems import CvxpyProblem, from_cvxpy
from ltof_gym.structure import MAX_DENSE_ENTRIES

MAX_NODES = 4_900


def make_knapsack(
    n_samples: int = 1_000,
    *,
    n_items: int = 32,
    n_resources: int = 2,
    n_features: int = 5,
    degree: int = 4,
    noise: float = 0.5,
    random_state: Any = None,
) -> tuple[CvxpyProblem, np.ndarray, np.ndarray]:
    """Choose the items of most value within the capacity of each resource.

    An item uses between 3 and 8 of each resource, and about an eighth of the items fit.

    Parameters
    ----------
    n_samples : int, default=1_000
    n_items : int, default=32
    n_resources : int, default=2
    n_features : int, default=5
    degree : int, default=4
        The degree of the polynomial from features to values; at 1 a linear model is right.
    noise : float, default=0.5
        Each value is multiplied by a uniform factor within this distance of 1.
    random_state : int, Generator or RandomState, optional

    Returns
    -------
    problem : CvxpyProblem
    X : ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples, n_items)
        The values.
    """
    model, draws = generator(random_state, n_samples, max(n_items, n_features)).spawn(2)
    as_count(n_items, "n_items")
    as_count(n_resources, "n_resources", most=MAX_DENSE_ENTRIES // n_items)
    weights = model.uniform(3, 8, (n_resources, n_items)).round(2)
    problem = knapsack(weights, np.full(n_resources, max(8.0, 0.625 * n_items)))
    X, y = _polynomial_costs(model, draws, (n_samples, n_items), n_features, degree, noise)
    return problem, X, np.ceil(5 * y)


def make_shortest_path(
    n_samples: int = 1_000,
    *,
    grid: tuple[int, int] = (5, 5),
    n_features: int = 5,
    degree: int = 4,
    noise: float = 0.5,
    random_state: Any = None,
) -> tuple[CvxpyProblem, np.ndarray, np.ndarray]:
    """Cross a grid from the north-west to the south-east corner, moving east or south.

    Parameters
    ----------
    n_samples : int, default=1_000
    grid : (int, int), default=(5, 5)
        The rows and columns of nodes.
    n_features, degree, noise, random_state
        See `make_knapsack`.

    Returns
    -------
    problem : CvxpyProblem
    X : ndarray of shape (n_samples, n_features)
    y : ndarray of shape (n_samples, n_arcs)
        The costs of the arcs of `grid_arcs`.
    """
    model, draws = generator(random_state, n_samples, 2 * grid[0] * grid[1] + n_features).spawn(2)
    problem = shortest_path(grid)
    shape = (n_samples, problem.n_parameters)
    return problem, *_polynomial_costs(model, draws, shape, n_features, degree, noise)


def knapsack(weights: np.ndarray, capacities: np.ndarray) -> CvxpyProblem:
    """The knapsack problem with `weights` of shape (n_resources, n_items)."""
    import cvxpy as cp

    take = cp.Variable(weights.shape[1], boolean=True, name="take")
    value = cp.Parameter(weights.shape[1], name="value")
    return from_cvxpy(cp.Problem(cp.Maximize(value @ take), [weights @ take <= capacities]))


def grid_arcs(grid: tuple[int, int]) -> np.ndarray:
    """Each arc's tail and head, with nodes in C order: a row's arcs east, then its arcs south."""
    nodes = np.arange(grid[0] * grid[1]).reshape(grid)
    arcs = []
    for row in nodes:
        arcs += [*pairwise(row), *((node, node + grid[1]) for node in row)]
    return np.array(arcs[: -grid[1]])


def shortest_path(grid: tuple[int, int]) -> CvxpyProblem:
    """The shortest-path problem on a grid, as one unit of integer flow."""
    import cvxpy as cp
    from scipy import sparse

    n_nodes = grid[0] * grid[1]
    if min(grid) < 1 or not 2 <= n_nodes <= MAX_NODES:
        raise ValueError(f"A grid has 2 to {MAX_NODES:,} nodes, not {grid[0]} by {grid[1]}.")
    tails, heads = grid_arcs(grid).T
    nodes = sparse.eye_array(n_nodes, format="csc")
    supply = np.zeros(n_nodes)
    supply[[0, -1]] = 1, -1
    use = cp.Variable(len(tails), boolean=True, name="use")
    cost = cp.Parameter(len(tails), name="cost")
    conserved = (nodes[:, tails] - nodes[:, heads]) @ use == supply
    return from_cvxpy(cp.Problem(cp.Minimize(cost @ use), [conserved]))


def _polynomial_costs(
    model: np.random.Generator,
    draws: np.random.Generator,
    shape: tuple[int, int],
    n_features: int,
    degree: int,
    noise: float,
) -> tuple[np.ndarray, np.ndarray]:
    as_count(n_features, "n_features")
    as_count(degree, "degree", most=100)
    if not 0 <= noise <= 1:
        raise ValueError(f"noise must be between 0 and 1, not {noise}.")
    loadings = model.integers(2, size=(n_features, shape[1])) / np.sqrt(n_features)
    X = draws.normal(size=(shape[0], n_features))
    mean = ((X @ loadings + 3) ** degree + 1) / 3.5**degree
    return X, mean * draws.uniform(1 - noise, 1 + noise, shape)
