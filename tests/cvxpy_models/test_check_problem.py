import numpy as np
import pytest

from ltof_gym import ops
from ltof_gym.problems import Problem, check_problem
from ltof_gym.structure import LinearConstraints, QuadraticCost


def distance(x, params):
    return ((x - params) ** 2).sum(-1)


class Written(Problem):
    def __init__(self, objective=distance, inequalities=lambda x, params: x[:, :0], **settings):
        super().__init__(2, 2, **settings)
        self.formulas = objective, inequalities

    def objective(self, x, params):
        return self.formulas[0](x, params)

    def inequalities(self, x, params):
        return self.formulas[1](x, params)


def test_a_sound_problem_passes():
    problem = Written(inequalities=lambda x, params: ops.stack([ops.dot(x, x) - 1]))
    assert check_problem(problem, [[3.0, 4.0]]) is None


FAULTS = {
    "objective must return shape": {"objective": lambda x, p: (x - p) ** 2},
    "inequalities must return shape": {"inequalities": lambda x, p: x.sum(-1)},
    "mixes rows": {"objective": lambda x, p: distance(x - x.mean(0), p)},
    "fails on torch tensors": {"objective": lambda x, p: np.exp(x).sum(-1)},
    "objective is not finite": {"objective": lambda x, p: ops.log(x).sum(-1)},
    "matrix must be a NumPy array of shape": {
        "linear_equalities": LinearConstraints(np.ones((1, 3)), np.ones(1))
    },
    "does not describe": {"quadratic_cost": QuadraticCost(np.eye(2), np.zeros(2), -np.eye(2))},
    "ends 'infeasible'": {"inequalities": lambda x, p: x**2 + 1},
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(message):
    with pytest.raises(ValueError, match=message):
        check_problem(Written(**FAULTS[message]))
