"""Small problems of each structure, with data."""

import numpy as np

from ltof_gym import ops
from ltof_gym.problems import Problem
from ltof_gym.structure import LinearConstraints


class Nearest(Problem):
    """The feasible point nearest to the parameters, with variables counted in `unit`."""

    n_starts = 1

    def __init__(self, n=3, unit=1.0, **structure):
        super().__init__(n, n, **structure)
        self.unit = unit * np.ones(n)

    def objective(self, x, params):
        return ((x / ops.like(self.unit, x) - params) ** 2).sum(-1) + 1


class InBall(Nearest):
    def inequalities(self, x, params):
        return (x**2).sum(-1)[:, None] - 1


class OnParaboloid(Nearest):
    def equalities(self, x, params):
        return (x[:, 0] - (x[:, 1:] ** 2).sum(-1) / 4)[:, None]


class Cover(Problem):
    """Buy at least each demand, at a price of 1; a shortfall costs 5."""

    def __init__(self, n=2):
        demand = LinearConstraints(-np.eye(n), np.zeros(n), -np.eye(n))
        super().__init__(n, n, bounds=(0, 100), linear_inequalities=demand, violation_price=5.0)

    def objective(self, x, params):
        return x.sum(-1)


class Newsvendor(Problem):
    """A smoothed newsvendor whose shortages cost four times its leftovers."""

    n_starts = 1

    def __init__(self, n=3, budget=1e3):
        spending = LinearConstraints(np.ones((1, n)), np.array([budget]))
        super().__init__(n, n, bounds=(0, None), linear_inequalities=spending)

    def objective(self, x, params):
        gap = params - x
        return (2.5 * ops.sqrt(gap**2 + 1e-3) + 1.5 * gap + 1).sum(-1)


class TwoWells(Problem):
    """A wide well at -1 and a narrow one at 3, which is deeper only for large parameters."""

    def __init__(self):
        super().__init__(1, 1, bounds=(-4, 5))

    def objective(self, x, params):
        x, p = x[:, 0], params[:, 0]
        return -ops.exp(-((x + 1 - p) ** 2) / 2) - 1.4 * p * ops.exp(-((x - 3) ** 2))


def row(weights, total):
    return LinearConstraints(np.atleast_2d(np.array(weights, float)), np.atleast_1d(total) * 1.0)


def noisy_data(n_rows, width, noise=0.3, seed=0):
    """Features, and parameters that are linear in them up to noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, X @ rng.normal(size=(4, width)) / 2 + noise * rng.normal(size=(n_rows, width))
