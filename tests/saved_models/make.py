"""Write a small model of each kind, with inputs and predictions, for the current format version.

Run ``python -m tests.saved_models.make`` once for each new version. Never rewrite an older one.
"""

from pathlib import Path

import cvxpy as cp
import numpy as np
from sklearn.linear_model import Ridge

from estimators import (
    DPCPolicy,
    EPORegressor,
    ImitationPolicy,
    LtOFRegressor,
    MPCPolicy,
    SafetyMarginRegressor,
    TwoStageRegressor,
    save,
)
from estimators.deploy.storage import FORMAT_VERSION
from ltof_gym import datasets
from ltof_gym.problems import from_cvxpy
from ltof_gym.systems import building

SMALL = {"epochs": 1, "random_state": 0}


def models():
    def regressor(problem, **options):
        return LtOFRegressor(problem, network=(4,), **SMALL, **options)

    problem, X, y = datasets.make_portfolio(40, 0, n_assets=3, random_state=0)
    for method in ("auto", "ld", "pdl", "dc3"):
        yield f"portfolio_{method}", regressor(problem, method=method), X, y
    yield "two_stage", TwoStageRegressor(problem, Ridge()), X, y
    yield "end_to_end", EPORegressor(problem, network=(4,), **SMALL), X, y

    x, weight = cp.Variable(3, nonneg=True), cp.Parameter(3, nonneg=True)
    conic = cp.Problem(cp.Maximize(weight @ cp.log1p(x)), [cp.norm(x) <= 1])
    yield "cvxpy_conic", regressor(from_cvxpy(conic, [weight])), X, y
    bought, sold = cp.Variable(3, nonneg=True), cp.Variable(3, nonneg=True)
    rules = [sold <= bought, sold <= weight, cp.sum(bought) <= 2]
    recourse = cp.Problem(cp.Maximize(cp.sum(3 * sold - bought)), rules)
    yield "cvxpy_recourse", regressor(from_cvxpy(recourse, [weight])), X, y

    problem, X, y = datasets.make_nonconvex_qp(40, 0, n_variables=4, random_state=0)
    yield "nonconvex_qp", regressor(problem), X, y
    problem, X, y = datasets.make_knapsack(40, n_items=5, random_state=0)
    yield "knapsack", regressor(problem), X, y
    problem, X, y = datasets.make_acopf("case9", 40, load_uncertainty=0.01, random_state=0)
    yield "acopf", regressor(problem), X, None
    yield "acopf_margins", SafetyMarginRegressor(problem, Ridge(), random_state=0), X, y

    X, y = datasets.make_scenarios(building(), 3, n_samples=40, random_state=0)
    for rounding in ("auto", "sigmoid", "gumbel", "threshold"):
        yield f"dpc_{rounding}", DPCPolicy(building(), 3, rounding, hidden=(4,), **SMALL), X, y
    yield "dpc_paper", DPCPolicy(building(), 3, recipe="paper", hidden=(4, 4, 4), **SMALL), X, y
    yield "imitation", ImitationPolicy(building(), 3, hidden=(4,), **SMALL), X, y
    yield "mpc", MPCPolicy(building(), 3), X, y


if __name__ == "__main__":
    folder = Path(__file__).parent / f"v{FORMAT_VERSION}"
    folder.mkdir()
    expected = {}
    for name, model, X, y in models():
        save(model.fit(X, y), folder / f"{name}.safetensors")
        expected |= {f"{name} X": X[:4], f"{name} predicted": model.predict(X[:4])}
    np.savez_compressed(folder / "expected.npz", **expected)
