"""Random models against cvxpy's own objective, feasible set and optimum."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from ltof_gym.problems import from_cvxpy

pytestmark = pytest.mark.filterwarnings("ignore")
N_MODELS = 60
SHAPES = [(), (1,), (3,), (2, 3), (3, 3), (2, 2, 2)]
NUMBER_TYPES = [int, float, np.int64, np.float32, np.float64, np.array, cp.Constant]


def pick(rng, options):
    return options[rng.integers(len(options))]


def number(rng, value):
    return pick(rng, NUMBER_TYPES)(value)


def matrix(rng, shape):
    kinds = [np.array, np.asfortranarray, sparse.csr_array, sparse.coo_matrix, np.float32]
    return pick(rng, kinds)(rng.integers(-2, 3, shape))


def variable(rng, integers):
    """One with a random shape and attributes, all of which admit zero."""
    shape = pick(rng, SHAPES)
    options = [{}, {"nonneg": True}, {"nonpos": True}, {"bounds": [-1, rng.uniform(1, 2, shape)]}]
    entries = [tuple(map(int, index)) for index in np.ndindex(*shape) if rng.random() < 0.5]
    if len(shape) > 1 and shape[-1] == shape[-2]:
        options += [{"symmetric": True}, {"symmetric": True, "nonneg": True}]
    if len(shape) == 2 and entries:
        options += [{"sparsity": tuple(zip(*entries, strict=True))}]
        options += [{"diag": True}] * (shape[0] == shape[1])
    if integers:
        marked = entries if shape and entries and rng.random() < 0.7 else True
        options = [{"integer": marked}, {"boolean": marked}, {"integer": marked, "nonneg": True}]
    return cp.Variable(shape, **pick(rng, options))


#: Convex functions that are finite at zero, of a vector.
PIECEWISE = [
    lambda e, rng: cp.norm1(e),
    lambda e, rng: cp.max(cp.abs(e)),
    lambda e, rng: cp.sum(cp.maximum(e, number(rng, -1))),
    lambda e, rng: cp.sum_largest(e, 1) / number(rng, 2),
]
SMOOTH = [
    lambda e, rng: cp.sum(e ** pick(rng, [1, 1.0])),
    lambda e, rng: cp.sum(e ** number(rng, pick(rng, [2, 4]))),
    lambda e, rng: cp.sum(cp.power(e + 1, number(rng, pick(rng, [3, 6])))) / 8,
    lambda e, rng: cp.sum(cp.huber(e, pick(rng, [1, 0.5, np.float32(2)]))),
    lambda e, rng: cp.pnorm(e, pick(rng, [2, 2.0, 3, np.int64(1)])),
    lambda e, rng: -cp.sum(cp.sqrt(e + number(rng, 1))) - cp.sum(cp.log1p(e / 2)),
    lambda e, rng: cp.log_sum_exp(e) + cp.sum(cp.inv_pos(e + 2)),
    lambda e, rng: cp.quad_form(e, sparse.eye_array(e.size) + np.ones((e.size, e.size))),
]


def generate(seed):
    """A bounded convex model that zero satisfies, and its parameters, which hold their values."""
    rng = np.random.default_rng(seed)
    integers = seed % 3 == 0
    variables = [variable(rng, integers and index == 0) for index in range(2)]
    x = cp.hstack([cp.reshape(v, v.size, order=pick(rng, "CF")) for v in variables])
    gain, side = cp.Parameter(x.size, value=3 * rng.normal(size=x.size)), cp.Parameter(nonneg=True)
    side.value, parameters = rng.uniform(1, 3), [gain, side]

    def convex():
        # For its integer solvers, cvxpy 1.10 infers wrong bounds on a product with a matrix.
        plain = integers or rng.random() < 0.5
        inner = x if plain else cp.Constant(matrix(rng, (2, x.size))) @ x / 2
        return pick(rng, PIECEWISE if integers else PIECEWISE + SMOOTH)(inner, rng)

    cost, limited = convex() - gain @ x, convex()
    if not integers and rng.random() < 0.4:
        root, sign = rng.normal(size=(x.size, x.size)) / 2, pick(rng, [1, -1])
        attribute = {"PSD" if sign > 0 else "NSD": True}
        parameters.append(cp.Parameter(root.shape, value=sign * root @ root.T, **attribute))
        cost += sign * cp.quad_form(x, parameters[-1])
    for each in variables:
        each.value = np.zeros(each.shape)
    rules = [limited <= float(limited.value) + side, cp.abs(x) <= number(rng, 3)]
    rules += [cp.Constant(matrix(rng, (1, x.size))) @ x == 0] * (rng.random() < 0.3)
    objective = cp.Minimize(cost) if rng.random() < 0.5 else cp.Maximize(-cost)
    return cp.Problem(objective, rules), parameters


def solve(written):
    return written.solve(cp.HIGHS if written.is_mixed_integer() else cp.CLARABEL, ignore_dpp=True)


def flat(leaves):
    values = (leaf.value for leaf in leaves)
    return np.hstack([np.ravel(v.toarray() if sparse.issparse(v) else v) for v in values])


@pytest.mark.parametrize("seed", range(N_MODELS))
def test_a_random_model_means_what_it_means_to_cvxpy(seed):
    written, parameters = generate(seed)
    problem, row = from_cvxpy(written, parameters, recourse=[]), flat(parameters)
    optimum, theirs, ours = solve(written), flat(written.variables()), problem.solve(row)
    assert ours.status[0] == "optimal"
    assert ours.objective[0] == pytest.approx(optimum, rel=1e-4, abs=1e-5)
    assert problem.objective(theirs, row)[0] == pytest.approx(optimum, rel=1e-4, abs=1e-5)
    assert problem.violation(theirs, row)[0] < 1e-5

    # A point is feasible where cvxpy can hold its variables to it.
    rng = np.random.default_rng(seed)
    x = cp.hstack([v.flatten(order="C") for v in written.variables()])
    for point in (ours.x[0] / 2, ours.x[0] + np.eye(x.size)[rng.integers(x.size)] * -0.7):
        holding = written.objective.expr <= 1e4
        if isinstance(written.objective, cp.Maximize):
            holding = written.objective.expr >= -1e4
        distance = solve(
            cp.Problem(cp.Minimize(cp.norm1(x - point)), [*written.constraints, holding])
        )
        assert (problem.violation(point, row)[0] < 1e-5) == (distance < 1e-5)
