"""Decision estimators that together hold every saveable part of their half."""

import cvxpy as cp
import numpy as np
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from estimators import (
    EPORegressor,
    LtOFRegressor,
    SafetyMarginRegressor,
    TwoStageRegressor,
    feasibility,
    methods,
)
from ltof_gym import datasets
from ltof_gym.problems import from_cvxpy

SMALL = {"epochs": 1, "random_state": 0}


def regressor(problem, **options):
    return LtOFRegressor(problem, network=(4,), **SMALL, **options)


def layers_and_methods():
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

    problem, X, _ = datasets.make_acopf(
        "case9", 40, vary=["branch_status", "gen_cost"], random_state=0
    )
    yield "acopf_outages", regressor(problem), X, None


def forecasts():
    order, demand = cp.Variable(2, nonneg=True), cp.Parameter(2)
    cost = cp.sum(3 * cp.pos(demand - order) + cp.pos(order - demand))
    shop, rng = from_cvxpy(cp.Problem(cp.Minimize(cost)), [demand]), np.random.default_rng(0)
    X = rng.normal(size=(150, 2))
    noise = 0.1 * np.hypot(*X.T)[:, None] * rng.normal(size=X.shape)
    y = np.exp(X + 0.3 * np.sign(np.sin(3 * X)) + noise)
    small = {"epochs": 8, "random_state": 0}
    yield "forecast_blend", LtOFRegressor(shop, "direct", **small), np.c_[X, np.exp(X)], y
    yield "forecast_items", LtOFRegressor(shop, "direct", **small), X[..., None], y
    yield "forecast_contrasts", LtOFRegressor(shop, "direct", **small), np.dstack([X, y]), y**2
    yield "two_stage_scenarios", TwoStageRegressor(shop, Ridge(), scenarios=5, random_state=0), X, y


def integer_routes():
    rng = np.random.default_rng(0)
    x, k, target = cp.Variable(2), cp.Variable(integer=True), cp.Parameter(2)
    pair = cp.Problem(cp.Minimize(1 + cp.sum_squares(x - target)), [x[0] - x[1] == k])
    yield "cvxpy_mixed_quadratic", regressor(from_cvxpy(pair)), rng.uniform(-2, 2, (40, 2)), None

    # Its relaxation is weak, and it is too long for branch and bound, so neighborhoods win.
    made, stock = (cp.Variable(40, nonneg=True) for _ in range(2))
    setup, demand = cp.Variable(40, boolean=True), cp.Parameter(40)
    rules = [stock @ np.eye(40, k=1) + made - stock == demand, made <= 60 * setup]
    lots = from_cvxpy(cp.Problem(cp.Minimize(cp.sum(stock + 30 * setup)), rules))
    yield "cvxpy_dive", regressor(lots, target_gap=0.03), rng.uniform(4, 16, (20, 40)), None


def tables():
    # Text, so that the rows fit an .npz file: dates, labels, a column with gaps, and the budget.
    rng = np.random.default_rng(0)
    days = np.datetime64("2024-01-01") + 10 * np.arange(40)
    heat = np.where(np.arange(40) % 3, rng.normal(size=40).round(2), np.nan)
    columns = days, rng.choice(["north", "south"], 40), heat, rng.uniform(1, 3, 40).round(2)
    X, y = np.column_stack([column.astype(str) for column in columns]), rng.uniform(size=(40, 3))
    order, demand, budget = cp.Variable(3, nonneg=True), cp.Parameter(3), cp.Parameter()
    shop = cp.Problem(cp.Minimize(cp.sum_squares(order - demand)), [cp.sum(order) <= budget])
    problem = from_cvxpy(shop, [demand], known=[budget])
    yield "table_known_budget", LtOFRegressor(problem, network=(4,), **SMALL), X, y


def recourse():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 2))
    y = 20 + 3 * X + rng.normal(size=(30, 2))
    for name, integer in (("recourse_continuous", False), ("recourse_integer", True)):
        trucks, load = cp.Variable(integer=integer, bounds=[0, 9]), cp.Variable(2, nonneg=True)
        demand = cp.Parameter(2)
        profit = cp.Maximize(np.array([5, 3]) @ load - 20 * trucks)
        written = cp.Problem(profit, [load <= demand, cp.sum(load) <= 10 * trucks])
        problem = from_cvxpy(written, recourse=[load])
        layer = feasibility.Benders(scenarios=8, plans=4) if integer else "auto"
        yield name, LtOFRegressor(problem, feasibility=layer, forecaster="linear", **SMALL), X, y


GROUPS = layers_and_methods, forecasts, integer_routes, tables, recourse
