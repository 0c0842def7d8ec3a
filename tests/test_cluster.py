"""Work spread over a real Dask cluster, on loopback, equals the serial result."""

import numpy as np
import pytest
from distributed import Client, LocalCluster
from joblib import parallel_config
from sklearn.model_selection import cross_val_score

from estimators import ImitationPolicy, LtOFRegressor, MPCPolicy
from ltof_gym.datasets import make_nonconvex_qp, make_portfolio, make_scenarios
from ltof_gym.scorers import make_regret_scorer, make_suboptimality_scorer
from ltof_gym.systems import building


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def reference_solves():
    problem, _, y = make_nonconvex_qp(16, n_variables=6, random_state=0)
    return problem.solve(y, cache=False).x


def cross_validation():
    problem, X, y = make_portfolio(60, n_assets=4, random_state=0)
    model = LtOFRegressor(problem, epochs=1, random_state=0)
    return cross_val_score(model, X, y, cv=2, scoring=make_regret_scorer(problem))


def closed_loop_references():
    X, y = make_scenarios(building(), 4, n_samples=6, n_steps=12, random_state=7)
    relaxed = MPCPolicy(building(), 4, relax=True).fit(X)
    return make_suboptimality_scorer(building())(relaxed, X, y)


def labelling():
    X, y = make_scenarios(building(), 4, n_samples=200, random_state=0)
    return ImitationPolicy(building(), 4, epochs=1, random_state=0).fit(X, y).predict(X)


@pytest.mark.parametrize(
    "work", [reference_solves, cross_validation, closed_loop_references, labelling]
)
def test_dask_gives_the_serial_result(client, work):
    def tasks_done():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = tasks_done()
    with parallel_config(backend="dask", n_jobs=-1):
        spread = work()
    assert tasks_done() > before
    np.testing.assert_array_equal(spread, work())
