"""Write a small model of each kind, with inputs and predictions, for the current format version.

``python -m tests.saved_models.make`` adds the kinds that are missing, and never rewrites a file.
"""

from pathlib import Path

import cvxpy as cp
import numpy as np
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from estimators import (
    DPCPolicy,
    EPORegressor,
    ImitationPolicy,
    LtOFRegressor,
    MPCPolicy,
    SafetyMarginRegressor,
    TwoStageRegressor,
    feasibility,
    methods,
    rounding,
    save,
)
from estimators.storage.file import FORMAT_VERSION
from ltof_gym import datasets
from ltof_gym.problems import from_cvxpy
from ltof_gym.systems import LinearSystem, building

SMALL = {"epochs": 1, "random_state": 0}


def models():
    def regressor(problem, **options):
        return LtOFRegressor(problem, network=(4,), **SMALL, **options)

    problem, X, y = datasets.make_portfolio(40, 0, n_assets=3, random_state=0)
    for method in ("auto", "ld", "pdl", "dc3"):
        yield f"portfolio_{method}", regressor(problem, method=method), X, y
    yield "two_stage", TwoStageRegressor(problem, Ridge()), X, y
    yield "end_to_end", EPORegressor(problem, network=(4,), **SMALL), X, y
    yield "two_stage_network", TwoStageRegressor(problem, random_state=0), X, y
    proxy = regressor(problem).fit(y)
    yield "end_to_end_proxy", EPORegressor(problem, proxy=proxy, network=(4,), **SMALL), X, y
    yield "heavy_tails", regressor(problem), np.exp(4 * (X - X.mean(0)) / X.std(0)), y
    yield "pipeline", make_pipeline(StandardScaler(), regressor(problem)), X, y
    for name, layer in {"box": feasibility.Box(), "unrestored": feasibility.Unrestored()}.items():
        yield name, regressor(problem, method=methods.LD(), feasibility=layer), X, y
    for name in ("Simplex", "Budget", "Polytope", "Iterative"):
        layer = getattr(feasibility, name)()
        yield f"recipe_{name}", regressor(problem, method=methods.Direct(), feasibility=layer), X, y
    for name in ("PDL", "DC3"):
        yield f"recipe_{name}", regressor(problem, method=getattr(methods, name)()), X, y

    x, weight = cp.Variable(3, nonneg=True), cp.Parameter(3, nonneg=True)
    conic = cp.Problem(cp.Maximize(weight @ cp.log1p(x)), [cp.norm(x) <= 1])
    yield "cvxpy_conic", regressor(from_cvxpy(conic, [weight])), X, y
    bought, sold = cp.Variable(3, nonneg=True), cp.Variable(3, nonneg=True)
    rules = [sold <= bought, sold <= weight, cp.sum(bought) <= 2]
    recourse = cp.Problem(cp.Maximize(cp.sum(3 * sold - bought)), rules)
    yield "cvxpy_recourse", regressor(from_cvxpy(recourse, [weight])), X, y

    squares = cp.sum_squares(x - weight)
    free, whole = cp.Variable(3), cp.Variable(3, integer=True, bounds=[0, 3])
    curved = cp.Problem(cp.Minimize(squares), [cp.norm(x) <= 1])
    yield "cvxpy_curved_dc3", regressor(from_cvxpy(curved), method="dc3"), X, y
    plane = cp.Problem(cp.Minimize(cp.sum_squares(free - weight)), [cp.sum(free) == 1])
    yield "cvxpy_equality", regressor(from_cvxpy(plane)), X, y
    completion = feasibility.Completion()
    yield "recipe_Completion", regressor(from_cvxpy(plane), feasibility=completion), X, y
    kinked = cp.Problem(cp.Minimize(cp.norm1(x - weight) + cp.max(x)), [cp.sum(x) <= 1])
    yield "cvxpy_kinked", regressor(from_cvxpy(kinked)), X, y
    yield "cvxpy_known", regressor(from_cvxpy(kinked)), y, None
    integer = cp.Problem(cp.Minimize(cp.sum_squares(whole - 2 * weight)), [cp.sum(whole) <= 4])
    yield "cvxpy_integer_search", regressor(from_cvxpy(integer)), X, y
    yield "cvxpy_integer_rounded", regressor(from_cvxpy(integer), method="rounded"), X, y
    rounded = {"method": methods.Rounded(), "feasibility": feasibility.Repair()}
    yield "recipe_Rounded", regressor(from_cvxpy(integer), **rounded), X, y
    guided = {"method": methods.Guided(), "feasibility": feasibility.Search()}
    yield "recipe_Guided", regressor(from_cvxpy(integer), **guided), X, y
    problem, X, y = datasets.make_portfolio(40, 0, n_assets=14, random_state=0)
    held, returns = cp.Variable(14, nonneg=True), cp.Parameter(14)
    gain = cp.Maximize(returns @ held - cp.sum_squares(held) / 20)
    sectors = cp.Problem(gain, [cp.sum(held) == 1, cp.sum(held[:7]) <= 0.6])
    yield "cvxpy_few_rows", regressor(from_cvxpy(sectors)), X, y
    problem, X, y = datasets.make_nonconvex_qp(40, 0, n_variables=4, random_state=0)
    yield "nonconvex_qp", regressor(problem), X, y
    problem, X, y = datasets.make_knapsack(40, n_items=5, random_state=0)
    yield "knapsack", regressor(problem), X, y
    problem, X, y = datasets.make_acopf("case9", 40, load_uncertainty=0.01, random_state=0)
    yield "acopf", regressor(problem), X, None
    grid = {"method": methods.SelfLabelled(), "feasibility": feasibility.PowerFlowRepair()}
    yield "recipe_SelfLabelled", regressor(problem, **grid), X, y
    yield "acopf_margins", SafetyMarginRegressor(problem, Ridge(), random_state=0), X, y

    X, y = datasets.make_scenarios(building(), 3, n_samples=40, random_state=0)
    for name in ("auto", "sigmoid", "gumbel", "threshold"):
        yield f"dpc_{name}", DPCPolicy(building(), 3, name, hidden=(4,), **SMALL), X, y
    for name in ("Nearest", "Sigmoid", "Gumbel", "Threshold"):
        recipe = getattr(rounding, f"{name}Rounding")()
        yield f"recipe_{name}", DPCPolicy(building(), 3, recipe, hidden=(4,), **SMALL), X, y
    yield "dpc_paper", DPCPolicy(building(), 3, recipe="paper", hidden=(4, 4, 4), **SMALL), X, y
    yield "imitation", ImitationPolicy(building(), 3, hidden=(4,), **SMALL), X, y
    yield "mpc", MPCPolicy(building(), 3), X, y
    # Too many integer combinations to tabulate, so its safety step calls a solver.
    heaters = LinearSystem(
        *(0.9, None, np.full(15, 0.02), -1.0),
        **{"Q": 1, "reference": 1, "state_bounds": (0, 2), "integer_values": [[0, 1]] * 15},
        **{"prices": {"tariff": 0.01}, "min_on": 2},
        signal_ranges={"d1": (0, 0.2), "tariff": (0.1, 0.4)},
    )
    X, y = datasets.make_scenarios(heaters, 2, n_samples=40, n_steps=8, random_state=0)
    X[:2, 0] = 0.01, 2.15
    yield "dpc_solver_safety", DPCPolicy(heaters, 2, hidden=(4,), **SMALL), X, y


if __name__ == "__main__":
    folder = Path(__file__).parent / f"v{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    record = folder / "expected.npz"
    expected = dict(np.load(record)) if record.exists() else {}
    for name, model, X, y in models():
        if not (path := folder / f"{name}.safetensors").exists():
            save(model.fit(X, y), path)
            expected |= {f"{name} X": X[:4], f"{name} predicted": model.predict(X[:4])}
    np.savez_compressed(record, **expected)
