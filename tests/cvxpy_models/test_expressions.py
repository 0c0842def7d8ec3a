"""The translation against cvxpy's own values, on generated expressions."""

import casadi
import cvxpy as cp
import numpy as np
import pytest
import torch
from scipy import sparse

from ltof_gym import ops
from ltof_gym.problems.cvxpy_model.expressions import Translator
from ltof_gym.problems.cvxpy_model.formula import TapeFormula

pytestmark = pytest.mark.filterwarnings("ignore")


def flat(e):
    return cp.vec(e, order="F")


def matrix(e):
    return e if e.ndim == 2 else cp.reshape(e, (e.size, 1), order="C")


def square(e):
    return matrix(e) @ matrix(e).T / e.size


def positive(e):
    return cp.abs(e) + 0.5


def axis(e, rng):
    return {"axis": int(rng.integers(e.ndim)), "keepdims": bool(rng.integers(2))} if e.ndim else {}


def definite(n, rng):
    factor = rng.normal(size=(n, n))
    return factor @ factor.T + np.eye(n)


def like(other, e):
    """`other`, repeated or cut to the shape of `e`."""
    return cp.reshape(flat(other)[np.arange(e.size) % other.size], e.shape, order="C")


ATOMS = {
    "add": lambda e, o, r: e + like(o, e),
    "add scalar": lambda e, o, r: cp.sum(o) - e + 2,
    "add row": lambda e, o, r: matrix(e) + like(o, matrix(e)[:1]),
    "scale": lambda e, o, r: cp.multiply(r.normal(size=e.shape), e),
    "multiply": lambda e, o, r: cp.multiply(e, like(o, e)),
    "divide": lambda e, o, r: e / r.uniform(1, 2, e.shape),
    "divide unknown": lambda e, o, r: e / -positive(like(o, e)),
    "left product": lambda e, o, r: r.normal(size=(2, matrix(e).shape[0])) @ matrix(e),
    "right product": lambda e, o, r: matrix(e) @ r.normal(size=(matrix(e).shape[1], 3)),
    "vector product": lambda e, o, r: r.normal(size=matrix(e).shape[0]) @ matrix(e),
    "product vector": lambda e, o, r: matrix(e) @ r.normal(size=matrix(e).shape[1]),
    "sparse product": lambda e, o, r: (
        sparse.random_array((3, e.size), density=0.6, rng=r) @ flat(e)
    ),
    "unknown product": lambda e, o, r: matrix(e) @ like(o, matrix(e).T),
    "unknown vector": lambda e, o, r: matrix(e) @ like(o, matrix(e)[0]),
    "vector unknown": lambda e, o, r: like(o, matrix(e)[:, 0]) @ matrix(e),
    "dot": lambda e, o, r: flat(e) @ flat(like(o, e)),
    "transpose": lambda e, o, r: e.T,
    "slice": lambda e, o, r: matrix(e)[::-1, -1],
    "fancy": lambda e, o, r: flat(e)[r.integers(e.size, size=4)],
    "mask": lambda e, o, r: matrix(e)[np.arange(e.size).reshape(matrix(e).shape) % 2 == 0],
    "reshape C": lambda e, o, r: cp.reshape(e, e.shape[::-1], order="C"),
    "reshape F": lambda e, o, r: cp.reshape(e, e.shape[::-1], order="F"),
    "three axes": lambda e, o, r: cp.sum(cp.reshape(like(e, np.ones(12)), (2, 3, 2), "F"), axis=1),
    "hstack": lambda e, o, r: cp.hstack([flat(e), np.ones(2), flat(o)]),
    "vstack": lambda e, o, r: cp.vstack([e, like(o, e)]),
    "concatenate": lambda e, o, r: cp.concatenate([matrix(e), matrix(-e)], axis=1),
    "bmat": lambda e, o, r: cp.bmat([[matrix(e), matrix(like(o, e))]]),
    "diag": lambda e, o, r: cp.diag(flat(e)[:3], k=1),
    "diagonal": lambda e, o, r: cp.diag(square(e)),
    "upper_tri": lambda e, o, r: flat(cp.upper_tri(like(e, np.ones((3, 3))))),
    "trace": lambda e, o, r: cp.trace(like(e, np.ones((3, 3)))),
    "kron": lambda e, o, r: cp.kron(r.normal(size=(2, 2)), matrix(e)),
    "convolve": lambda e, o, r: cp.convolve(r.normal(size=3), flat(e)),
    "outer": lambda e, o, r: cp.outer(flat(e)[:3], flat(o)[:2]),
    "cumsum": lambda e, o, r: cp.cumsum(matrix(e), axis=int(r.integers(2))),
    "diff": lambda e, o, r: cp.diff(cp.hstack([flat(e), flat(o)])),
    "sum": lambda e, o, r: cp.sum(e, **axis(e, r)),
    "mean": lambda e, o, r: cp.mean(e, **axis(e, r)),
    "max": lambda e, o, r: cp.max(e, **axis(e, r)),
    "min": lambda e, o, r: cp.min(e, **axis(e, r)),
    "log_sum_exp": lambda e, o, r: cp.log_sum_exp(e, **axis(e, r)),
    "norm1": lambda e, o, r: cp.norm1(e, **axis(e, r)),
    "norm_inf": lambda e, o, r: cp.norm_inf(e, **axis(e, r)),
    "norm2": lambda e, o, r: cp.pnorm(e, 2, **axis(e, r)),
    "frobenius": lambda e, o, r: cp.norm(matrix(e), "fro"),
    "norm3": lambda e, o, r: cp.pnorm(flat(e), 3),
    "mixed_norm": lambda e, o, r: cp.mixed_norm(matrix(e), 2, 1),
    "tv": lambda e, o, r: cp.tv(cp.hstack([flat(e), flat(o)])),
    "harmonic_mean": lambda e, o, r: cp.harmonic_mean(positive(flat(e))),
    "geo_mean": lambda e, o, r: cp.geo_mean(positive(like(e, np.ones(3))), [1, 2, 1]),
    "sum_largest": lambda e, o, r: cp.sum_largest(cp.hstack([flat(e), flat(o)]), 2),
    "sum_smallest": lambda e, o, r: cp.sum_smallest(cp.hstack([flat(e), flat(o)]), 2),
    "cvar": lambda e, o, r: cp.cvar(like(e, np.ones(7)), 0.7),
    "std": lambda e, o, r: cp.std(cp.hstack([flat(e), flat(o)])),
    "sum_squares": lambda e, o, r: cp.sum_squares(e),
    "quad_over_lin": lambda e, o, r: cp.quad_over_lin(e, positive(cp.sum(o))),
    "quad_form": lambda e, o, r: cp.quad_form(flat(e), definite(e.size, r)),
    "singular quad_form": lambda e, o, r: cp.quad_form(flat(e), np.ones((e.size, e.size))),
    "matrix_frac": lambda e, o, r: cp.matrix_frac(flat(e), definite(e.size, r)),
    "maximum": lambda e, o, r: cp.maximum(e, like(o, e), 0.1),
    "minimum": lambda e, o, r: cp.minimum(e, cp.sum(o)),
    "pos": lambda e, o, r: cp.pos(e),
    "neg": lambda e, o, r: cp.neg(e),
    "scalene": lambda e, o, r: cp.scalene(e, 2, 3),
    "huber": lambda e, o, r: cp.huber(e, 0.7),
    "square": lambda e, o, r: cp.square(e),
    "power": lambda e, o, r: cp.power(positive(e), r.choice([-1, 0, 0.3, 1, 1.5, 3, 4])),
    "sqrt": lambda e, o, r: cp.sqrt(positive(e)),
    "inv_pos": lambda e, o, r: cp.inv_pos(positive(e)),
    "exp": lambda e, o, r: cp.exp(cp.minimum(e, 2)),
    "xexp": lambda e, o, r: cp.xexp(cp.minimum(positive(e), 2)),
    "log": lambda e, o, r: cp.log(positive(e)),
    "log1p": lambda e, o, r: cp.log1p(positive(e)),
    "logistic": lambda e, o, r: cp.logistic(e),
    "entr": lambda e, o, r: cp.entr(cp.pos(e)),
    "rel_entr": lambda e, o, r: cp.rel_entr(positive(e), positive(like(o, e))),
    "kl_div": lambda e, o, r: cp.kl_div(positive(e), positive(cp.sum(o))),
}


def generate(rng, last):
    """Leaves of several shapes, and an expression of them that ends with the atom `last`."""
    variables = [cp.Variable(shape) for shape in [(), (3,), (2, 3)]]
    parameters = [cp.Parameter(shape) for shape in [(), (3, 2)]]
    pool = [*variables, *parameters, cp.Parameter(2, value=rng.normal(size=2))]
    expression = pool[rng.integers(5)]
    for name in [*rng.choice(list(ATOMS), rng.integers(4)), last]:
        if expression.size > 12:
            expression = flat(expression)[:12]
        expression = ATOMS[name](expression, pool[rng.integers(len(pool))], rng)
        pool.append(expression)
    return variables, parameters, expression


def assign(leaves, row):
    for leaf, part in zip(leaves, np.split(row, np.cumsum([v.size for v in leaves])), strict=False):
        leaf.value = part.reshape(leaf.shape)


@pytest.mark.parametrize("last", ATOMS)
def test_generated_expressions_have_the_values_of_cvxpy(last):
    for seed in range(4):
        rng = np.random.default_rng([seed, list(ATOMS).index(last)])
        variables, parameters, expression = generate(rng, last)
        translator = Translator(variables, parameters)
        formula = TapeFormula(translator.tape, translator.form(expression))
        x, params = rng.normal(size=(2, 10)), rng.normal(size=(2, 7))
        expected = []
        for row in np.hstack([x, params]):
            assign(variables + parameters, row)
            value = expression.value
            expected.append(np.ravel(value.toarray() if sparse.issparse(value) else value))
        np.testing.assert_allclose(formula(x, params), expected, rtol=1e-9, atol=1e-9)
        tensor = torch.tensor(x, requires_grad=True)
        values = formula(tensor, torch.tensor(params))
        np.testing.assert_allclose(values.detach(), expected, rtol=1e-6, atol=1e-6)
        assert torch.autograd.grad(values.sum() + tensor.sum(), tensor)[0].isfinite().all()
        if seed == 0 and last != "entr":
            symbols = casadi.SX.sym("x", 10), casadi.SX.sym("p", 7)
            traced = ops.from_symbols(formula(*map(ops.to_symbols, symbols)))
            found = casadi.Function("f", symbols, [traced])(x[0], params[0])
            np.testing.assert_allclose(np.ravel(found), expected[0], rtol=1e-9, atol=1e-9)
