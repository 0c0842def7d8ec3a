import cvxpy as cp
import numpy as np
import pytest
import torch

from estimators import LtOFRegressor
from estimators.feasibility import Outcome
from estimators.feasibility.selection import select_feasibility
from estimators.task.task import Task
from ltof_gym.problems import NonconvexQP, Portfolio
from ltof_gym.solvers.native.active_set import project_onto_faces
from ltof_gym.structure import LinearConstraints
from tests.decisions.zoo import InBall, Nearest, OnParaboloid, noisy_data, row

rng = np.random.default_rng(0)
A, G = rng.normal(size=(2, 6)), rng.normal(size=(9, 6))
SETS = {
    "Box": Nearest(6, bounds=([0, -1, None, None, 2, 0], [1, None, 3, None, 2, 0.1])),
    "Simplex": Portfolio(np.eye(6)),
    "Budget": Nearest(6, bounds=(0, None), linear_inequalities=row([1, 2, 3, 0, 1, 0.5], 2)),
    "Budget, capped": Nearest(6, bounds=(0, 0.3), linear_equalities=row(-np.ones(6), -1)),
    "Budget, signed": Nearest(6, bounds=(-1, 1), linear_equalities=row(A[0], 0.5)),
    "Budget, unbounded": Nearest(6, bounds=(0, None), linear_inequalities=row(A[0], -0.5)),
    "Budget, slack": Nearest(6, bounds=(-1e12, 1e12), linear_equalities=row(A[0], 0.5)),
    "Completion": Nearest(6, linear_equalities=row(A, np.ones(2))),
    "Completion, redundant": Nearest(6, linear_equalities=row([*A, A.sum(0)], np.array([1, 1, 2]))),
    "Polytope": Nearest(
        6,
        bounds=(-1, 2),
        linear_equalities=row(A, np.zeros(2)),
        linear_inequalities=row(G, np.ones(9)),
    ),
    "Polytope, degenerate": Nearest(
        6, bounds=(0, 1), linear_inequalities=row([*G, *G[:3], np.ones(6)], np.zeros(13))
    ),
}


def build(problem, choice="auto", params=None):
    known = params is not None
    params = params if known else noisy_data(8, problem.n_parameters)[1]
    task = Task(problem, params, params, known, np.random.default_rng(0))
    recipe = select_feasibility(choice, task)
    return task, recipe, recipe.build(task)


def restored(layer, points, params=None):
    x = layer(torch.tensor(points), None if params is None else torch.tensor(params)).numpy()
    return (x, np.zeros(len(x))) if layer.exact else layer.restore(x, params)


@pytest.mark.parametrize("name", SETS)
def test_the_selected_layer_is_the_projection_that_cvxpy_finds(name):
    problem = SETS[name]
    task, recipe, layer = build(problem)
    assert type(recipe).__name__ == name.partition(",")[0]
    points = np.random.default_rng(1).normal(size=(8, 6)) * np.logspace(-1, 1, 8)[:, None]
    projected, outcome = restored(layer, points)
    assert outcome.max() <= Outcome.RESTORED

    x, target = cp.Variable(6), cp.Parameter(6)
    equal, at_most = problem.linear_equalities, problem.linear_inequalities
    rules = [x >= np.maximum(problem.lower, -1e3), x <= np.minimum(problem.upper, 1e3)]
    rules += [equal.matrix @ x == equal.offset] if len(equal) else []
    rules += [at_most.matrix @ x <= at_most.offset] if len(at_most) else []
    weights = 1 / task.units.scale
    model = cp.Problem(cp.Minimize(cp.sum_squares(cp.multiply(weights, x - target))), rules)
    for point, ours in zip(points, projected, strict=True):
        target.value = point
        model.solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)
        np.testing.assert_allclose(ours, x.value, atol=1e-4)


@pytest.mark.parametrize("name", SETS)
def test_any_point_ends_feasible_whatever_shares_its_batch(name):
    layer = build(SETS[name])[2]
    points = np.random.default_rng(2).normal(size=(200, 6)) * np.logspace(-3, 4, 200)[:, None]
    points[:2] = [np.zeros(6), np.ones(6)]
    x = restored(layer, points)[0]
    assert SETS[name].violation(x, np.zeros(6)).max() <= 1e-6
    np.testing.assert_allclose(restored(layer, points[77:78])[0], x[77:78], atol=1e-10)


@pytest.mark.parametrize("problem", [InBall(4, bounds=(-0.7, None)), OnParaboloid(4)])
def test_iterative_restoration_lands_beside_the_point_that_ipopt_finds(problem):
    _, recipe, layer = build(problem)
    assert type(recipe).__name__ == "Iterative"
    generator = np.random.default_rng(3)
    edge = problem.nearest(2 * generator.normal(size=(12, 4))).x
    points = edge + 0.05 * generator.normal(size=edge.shape)
    x, outcome = restored(layer, points.copy())
    assert set(outcome) <= {Outcome.NETWORK, Outcome.RESTORED}
    assert Outcome.RESTORED in outcome
    assert problem.violation(x, np.zeros(4)).max() <= 1e-6
    np.testing.assert_allclose(x, problem.nearest(points).x, atol=0.02)
    np.testing.assert_allclose(restored(layer, points[3:4].copy())[0], x[3:4], atol=1e-10)


@pytest.mark.parametrize("known", [False, True])
def test_newtons_method_for_few_rows_agrees_with_the_active_set_method(known):
    sectors = LinearConstraints(
        np.kron(np.eye(3), np.ones(10)), np.full(3, 0.4), np.eye(3, 30) / 50
    )
    rows = sectors if known else row(sectors.matrix, sectors.offset)
    problem = Nearest(
        30, bounds=(0, 0.25), linear_equalities=row(np.ones(30), 1), linear_inequalities=rows
    )
    params = noisy_data(100, 30)[1].clip(-2, 2) if known else None
    layer = build(problem, params=params)[2]
    points = np.random.default_rng(4).normal(size=(100, 30)) * np.logspace(-2, 2, 100)[:, None]
    points -= (points.sum(1, keepdims=True) - 1) / 30
    newton, active_set = points.copy(), points.copy()
    assert (layer.few_rows.project(newton, params) >= 0).mean() > 0.95
    newton = layer.restore(newton, params)[0]
    assert layer.faces.project(active_set, params).min() >= 0
    np.testing.assert_allclose(newton, active_set, atol=1e-7)


def test_the_projection_gives_up_on_an_infinite_row_and_goes_on():
    x, steps, normals = np.array([[np.inf, 1.0], [2.0, 3.0]]), np.empty(2, np.int64), np.eye(2)
    settings = np.array([[1e-10, 1e-10, 2]])
    project_onto_faces(x, np.ones((1, 2)), normals, normals, normals, settings, steps)
    assert steps.tolist() == [-1, 2] and x[1].tolist() == [1, 1]


def test_a_few_rows_are_projected_onto_past_the_limit_on_faces(monkeypatch):
    sectors = row(np.kron(np.eye(3), np.ones(10)), np.full(3, 0.4))
    problem = Nearest(30, bounds=(0, 0.25), linear_inequalities=sectors)
    points = np.random.default_rng(5).normal(size=(20, 30))
    expected = restored(build(problem)[2], points.copy())[0]
    monkeypatch.setattr("estimators.feasibility.polytope.MAX_FACES", 10)
    layer = build(problem)[2]
    x, outcome = restored(layer, points)
    assert layer.faces is None and outcome.max() == Outcome.RESTORED
    np.testing.assert_allclose(x, expected, atol=1e-8)


def test_rows_that_a_weaker_layer_leaves_infeasible_go_to_the_solver():
    problem = SETS["Polytope"]
    x, outcome = restored(build(problem, "box")[2], np.array([np.zeros(6), np.ones(6)]))
    assert list(outcome) == [Outcome.NETWORK, Outcome.SOLVER]
    assert problem.violation(x, np.zeros(6)).max() <= 1e-6


@pytest.mark.parametrize("layer", ["auto", "box"])
def test_a_row_with_no_feasible_decision_is_never_returned_as_feasible(layer):
    problem = NonconvexQP(np.ones(3), np.eye(2, 3), None, np.eye(3), np.ones(3), zeta=np.ones(3))
    model = LtOFRegressor(problem, feasibility=layer, epochs=1, random_state=0)
    model.fit(rng.uniform(size=(30, 2)))
    rows = np.array([[0.5, 0.5], [2.0, 0.5]])
    decisions = model.decide(rows)
    assert decisions.status[1] == "failed" != decisions.status[0]
    assert np.isnan(decisions.x[1]).all() and np.isfinite(decisions.x[0]).all()
    with pytest.raises(ValueError, match="first for row 1"):
        model.predict(rows)
    with pytest.raises(ValueError, match="No feasible decision"):
        model.compile()(rows[1])


@pytest.mark.parametrize("choice", ["simplex", "budget", "nearest"])
def test_a_layer_that_does_not_suit_the_problem_is_refused(choice):
    with pytest.raises(ValueError, match="feasibility"):
        build(SETS["Polytope"], choice)
