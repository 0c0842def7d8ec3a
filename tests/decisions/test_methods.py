import cvxpy as cp
import numpy as np
import pytest
import torch
from scipy.stats import norm
from sklearn.linear_model import LinearRegression

from estimators import LtOFRegressor, TwoStageRegressor
from estimators.methods import DC3, LD, PDL, DecisionLearner, Direct, Method
from estimators.methods.completion import completion_for
from estimators.methods.dc3 import CorrectedNetwork
from estimators.task.task import Task
from ltof_gym.datasets import make_dc3_benchmark, make_nonconvex_qp, make_portfolio
from ltof_gym.metrics import relative_regret
from ltof_gym.problems import from_cvxpy
from tests.decisions.zoo import (
    Cover,
    InBall,
    Nearest,
    Newsvendor,
    OnParaboloid,
    TwoWells,
    noisy_data,
    row,
)

BRIEF = {"network": (32,), "batch_size": 48, "random_state": 0}
TASKS = {
    "portfolio": make_portfolio(400, 1, n_assets=6, random_state=0),
    "nonconvex": make_nonconvex_qp(400, 1, n_variables=6, random_state=0),
    "known": (*make_dc3_benchmark(400, n_variables=6, random_state=0)[:2], None),
    "ball": (InBall(3), *noisy_data(400, 3, noise=0.0)),
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("method", ["auto", "ld", "pdl", "dc3"])
def test_every_method_learns_feasible_decisions_on_every_task(method, task):
    problem, X, y = TASKS[task]
    epochs = 3 if method == "auto" else 15
    model = LtOFRegressor(problem, method, epochs=epochs, **BRIEF)
    model.fit(X[20:], None if y is None else y[20:])
    x, truth = model.predict(X[:20]), (X if y is None else y)[:20]
    assert problem.violation(x, truth).max() <= 1e-6
    constant = problem.nearest(problem.solve(truth).x.mean(0), truth).x
    share = 0.1 if method == "auto" else 0.6
    assert relative_regret(problem, x, truth) < share * relative_regret(problem, constant, truth)
    np.testing.assert_allclose(model.compile()(X[3]), x[3], atol=1e-9)
    if y is not None:
        assert problem.violation(model.predict(1e12 * X[:20]), truth).max() <= 1e-6


def test_the_multipliers_of_ld_rise_with_violation_and_only_with_it():
    problem = Nearest(2, linear_inequalities=row(np.eye(2), np.array([0, 100])))
    params = np.random.default_rng(0).normal(1, 0.5, (200, 2))
    model = LtOFRegressor(problem, LD(rho=0.5, initial=0.01), epochs=15, **BRIEF).fit(params)
    binding, idle = model.method_.multipliers_.T
    assert (np.diff(binding) >= 0).all() and binding[-1] > 20 * binding[0] / 2
    assert (idle == idle[0]).all()
    # As the multiplier rises the violation, and with it the rise, dies down.
    assert np.diff(binding)[-1] < np.diff(binding).max() / 3


def test_ld_imitates_solved_labels():
    problem, X, y = TASKS["portfolio"]
    model = LtOFRegressor(problem, LD("labels", initial=0.1), epochs=20, **BRIEF).fit(X, y)
    labels = problem.solve(y).x
    assert np.mean((model.predict(X) - labels) ** 2) < 0.2 * labels.var(0).mean()


def test_the_dual_network_of_pdl_approaches_the_optimal_multipliers():
    equality, inequality = row([1, 1, 0], 0), row([0, 0, 1], 0)
    problem = Nearest(3, linear_equalities=equality, linear_inequalities=inequality)
    params = np.random.default_rng(0).normal(size=(256, 3))
    model = LtOFRegressor(problem, PDL(), epochs=90, **BRIEF).fit(params)
    exact = np.column_stack([2 * np.maximum(params[:, 2], 0), params[:, :2].sum(1)])
    duals = model.networks_["duals"](torch.tensor(params)).numpy()
    assert (np.abs(duals - exact).mean(0) < 0.2 * exact.std(0)).all()
    rhos = model.method_.rhos_
    assert (np.diff(rhos) >= 0).all() and rhos[0] < rhos[-1] <= PDL().max_rho


@pytest.mark.parametrize(
    ("problem", "params"),
    [TASKS["known"][:2], (OnParaboloid(3, bounds=(None, 0.5)), noisy_data(9, 3)[1])],
)
def test_the_completion_and_correction_of_dc3_and_their_gradients_are_exact(problem, params):
    completion = completion_for(
        Task(problem, params[:9], params[:9], True, np.random.default_rng(0))
    )
    rows = torch.tensor(params[:2])
    partial = torch.tensor(np.random.default_rng(0).normal(size=(2, len(completion.free))))
    x = completion(partial, rows)
    assert problem.evaluate(x, rows).equalities.abs().max() < 1e-10
    assert torch.allclose(x[:, completion.free], partial)
    assert torch.autograd.gradcheck(lambda z: completion(z, rows), partial.requires_grad_())
    if problem.is_polyhedral:

        def corrected(z, steps=5):
            return CorrectedNetwork(lambda _: -30 * z, completion, DC3(steps))(rows)

        assert torch.autograd.gradcheck(corrected, partial)
        before, after = (problem.violation(corrected(partial, n).detach(), rows) for n in (0, 50))
        assert before.max() > 0.1 and after.max() < before.max() / 100


def test_auto_hedges_where_the_mean_is_not_enough():
    X, y = noisy_data(3000, 3, noise=1.0)
    problem, y = Newsvendor(), y + 10
    model = LtOFRegressor(problem, epochs=8, random_state=0).fit(X[:1000], y[:1000])
    mean = LinearRegression().fit(X, y).predict(X[1000:])
    ours, best, plain = (
        (problem.objective(x, y[1000:]) - 3).mean()
        for x in (model.predict(X[1000:]), mean + norm.ppf(0.8), mean)
    )
    assert ours < 1.05 * best and plain > 1.3 * best


def test_auto_keeps_the_margin_that_the_price_of_an_uncertain_constraint_calls_for():
    X, y = noisy_data(3000, 2, noise=1.0)
    model = LtOFRegressor(Cover(), "direct", epochs=8, random_state=0).fit(X[:1000], y[:1000] + 10)
    assert np.mean(model.predict(X[1000:]) >= y[1000:] + 10) == pytest.approx(0.8, abs=0.05)


def test_auto_finds_the_other_basin_of_a_nonconvex_cost():
    params = np.linspace(0, 1, 100)[:, None]
    model = LtOFRegressor(TwoWells(), epochs=5, random_state=0).fit(params)
    grid = np.linspace(-4, 5, 901)[:, None]
    for p in (0.1, 0.95):
        best = grid[TwoWells().objective(grid, np.full_like(grid, p)).argmin(), 0]
        assert model.predict([[p]])[0, 0] == pytest.approx(best, abs=0.1)


def test_auto_does_not_depend_on_the_units_of_variables():
    unit = 10.0 ** np.array([-4, 0, 5])
    rules = row(np.array([[1, 1, 1], [1, -1, 2]]) / unit, np.array([2, 1]))
    problem, params = (
        Nearest(3, unit, bounds=(0, None), linear_inequalities=rules),
        TASKS["ball"][2],
    )
    assert LtOFRegressor(problem, epochs=5, random_state=0).fit(params).score(params[:20]) > -0.002


def test_auto_does_not_chase_noise():
    problem, X, y = make_portfolio(1150, 0, n_assets=6, random_state=0)
    X = np.random.default_rng(0).normal(size=(len(y), 20))
    scores = [
        model.fit(X[:150], y[:150]).score(X[150:], y[150:])
        for model in (
            LtOFRegressor(problem, Direct(), epochs=10, random_state=0),
            TwoStageRegressor(problem, LinearRegression()),
        )
    ]
    assert scores[0] > scores[1]


class Mine(Method):
    class Learner(DecisionLearner):
        def forward(self, features, params):
            return self.task.evaluate(self.model(features), params).cost.mean()

    def train(self, task, layer):
        model = task.network("mine", (8,))
        task.train(self.Learner(task, layer, model), task.split(task.X, task.y), "mine", steps=60)
        return model


@pytest.mark.parametrize("network", [torch.nn.Linear(3, 5), torch.nn.Linear])
def test_a_user_supplies_a_method_and_a_network(network):
    params = TASKS["ball"][2]
    model = LtOFRegressor(Nearest(), Mine(), network=network, learning_rate=0.1, random_state=0)
    assert model.fit(params).score(params[:10]) > -0.02
    assert isinstance(network, type) or network.weight.dtype == torch.float32


def test_a_nearly_linear_cost_needs_only_the_projection_after_its_long_step():
    x, price = cp.Variable(6, bounds=[0, 1]), cp.Parameter(6)
    rules = [cp.sum(x) == 3, cp.sum(x[:3]) <= 2]
    model = cp.Problem(cp.Minimize(price @ x + cp.sum_squares(x) / 100), rules)
    prices = np.random.default_rng(0).normal(10, 1, (200, 6))
    fitted = LtOFRegressor(from_cvxpy(model, [price]), epochs=2, **BRIEF).fit(prices[30:])
    assert fitted.runner_.module.refinement.starts_unprojected
    assert fitted.score(prices[:30]) > -1e-3
