import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from estimators import Controller, LtOFRegressor, MPCPolicy, TwoStageRegressor, compare
from ltof_gym import simulate
from ltof_gym.datasets import make_portfolio, make_scenarios
from ltof_gym.metrics import regret, relative_regret
from ltof_gym.plots import plot_regret, plot_tradeoff, plot_training
from ltof_gym.systems import building

PROBLEM, X, Y = make_portfolio(400, feature_depth=8, n_assets=10, random_state=0)
TRAIN, TEST = (X[:100], Y[:100]), (X[100:], Y[100:])


@pytest.fixture(scope="module")
def model():
    regressor = LtOFRegressor(PROBLEM, epochs=2, random_state=0)
    return make_pipeline(StandardScaler(), regressor).fit(*TRAIN)


def test_decision_models_stand_beside_two_stage(model):
    ridge = TwoStageRegressor(PROBLEM, Ridge()).fit(*TRAIN)
    table = compare([model, ridge, ridge], *TEST)
    assert len(table) == 4 and (table["feasible"] == 1).all()
    assert table["regret"].iloc[0] == pytest.approx(-model.score(*TEST))
    estimates = model[-1].predict_parameters(model[0].transform(TEST[0]))
    two_stage = relative_regret(PROBLEM, PROBLEM.solve(estimates).x, TEST[1])
    assert table.loc["two-stage", "regret"] == pytest.approx(two_stage)

    rows, size = (
        regret(PROBLEM, model.predict(TEST[0]), TEST[1]),
        abs(PROBLEM.solve(TEST[1]).objective),
    )
    draws = np.random.default_rng(0).integers(len(rows), size=(500, len(rows)))
    bootstrap = np.std(rows[draws].sum(1) / size[draws].sum(1))
    assert table["standard_error"].iloc[0] == pytest.approx(bootstrap, rel=0.4)


def test_known_parameters_stand_beside_the_solver():
    table = compare({"ours": LtOFRegressor(PROBLEM, epochs=1).fit(Y[:50])}, Y[50:70])
    assert table.index.tolist() == ["ours", "solver"] and table.loc["solver", "regret"] < 1e-9


def test_controllers_stand_beside_mpc_on_the_same_steps():
    system = building()
    loads = system.sample_signals(40, np.random.default_rng(0))
    short, long = (MPCPolicy(system, horizon).fit() for horizon in (3, 6))
    table = compare({"short": short, "long": long}, disturbances=loads)
    expected = simulate(system, short, loads, n_steps=35).priced_costs.mean()
    assert table["cost"][["short", "exact MPC"]].tolist() == pytest.approx([expected] * 2)
    scenarios = make_scenarios(system, 3, n_samples=4, n_steps=9, random_state=0)
    assert compare(short, *scenarios)["cost"].iloc[0] == pytest.approx(-short.score(*scenarios))


def test_bad_comparisons_are_named(model):
    with pytest.raises(ValueError, match="true parameters"):
        compare(model, X)
    with pytest.raises(ValueError, match="either decision models or controllers"):
        compare([model, MPCPolicy(building(), 2).fit()], X, Y)


def test_plots_draw_the_data_on_the_axes_given(model):
    figure, axes = plt.subplots(1, 3)
    table = compare({"$5_ to $9^": model}, *TEST, baselines=False)
    assert plot_tradeoff(table, axes[0]) is axes[0]
    assert axes[0].lines[0].get_ydata()[0] == table["regret"].iloc[0]
    plot_regret({"a": [3.0, 1.0, 2.0]}, axes[1])
    assert axes[1].lines[0].get_xdata()[-3:].tolist() == [1, 2, 3]
    points = sum(
        np.isfinite(line.get_ydata()).sum() for line in plot_training(model[-1], axes[2]).lines
    )
    assert points == 2 * len(model[-1].history_.epochs)
    figure.canvas.draw()
    plt.close(figure)


def test_a_controller_is_compared_with_its_observer_in_the_loop():
    system = building()
    mpc = MPCPolicy(system, horizon=3).fit()
    controller = Controller(mpc, measurement_noise=0.5)
    loads = system.sample_signals(10, np.random.default_rng(0))
    table = compare([controller, mpc], disturbances=loads, baselines=False)
    assert list(table.index) == ["Controller", "MPCPolicy"]
    run = simulate(system, controller, loads)
    assert table["cost"].iloc[0] == pytest.approx(run.priced_costs.mean())
    rows = make_scenarios(system, 3, n_samples=2, n_steps=5, random_state=0)
    assert np.isfinite(compare(controller, *rows, baselines=False)["cost"]).all()
