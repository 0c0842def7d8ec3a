"""Dispatch a pandapower grid under outages, and check an answer with pandapower itself."""

import argparse
import time
from collections.abc import Sequence

import numpy as np
import pandapower as pp
import pandapower.networks

from estimators import LtOFRegressor, TwoStageRegressor
from ltof_gym.datasets import make_acopf
from ltof_gym.metrics import assess


def outages(
    net: pp.pandapowerNet, n_train: int, n_test: int, epochs: int | None
) -> dict[str, float]:
    """The loads are known, and each row has one line or generator out."""
    vary = ["branch_status", "gen_status"]
    problem, rows, _ = make_acopf(net, n_train + n_test, vary=vary, random_state=0)
    model = LtOFRegressor(problem, epochs=epochs, random_state=0).fit(rows[:n_train])
    model.decide(rows[:1])
    started = time.perf_counter()
    decisions = model.decide(rows[n_train:])
    seconds = (time.perf_counter() - started) / n_test
    served = decisions.status != "failed"
    x, rows = decisions.x[served], rows[n_train:][served]
    result, ipopt = assess(problem, x, rows), np.median(problem.solve(rows).seconds)
    print(f"  {served.sum()} of {n_test} rows can be served, {result.feasible.sum()} are feasible")
    print(f"  cost gap {result.relative_regret():.4%}")
    print(f"  {seconds * 1e6:.0f} us a row, against {ipopt * 1e3:.1f} ms for IPOPT")

    point, dispatched = (
        problem.operating_point(x[0], rows[0]),
        problem.write_decision(net, x[0], rows[0]),
    )
    pp.runpp(dispatched, numba=False)
    difference = abs(dispatched.res_bus.vm_pu - point.vm[0]).max()
    print(f"  pandapower's voltages differ from ours by {difference:.0e} p.u.")
    print(f"  nodal prices from {np.nanmin(point.prices):.2f} to {np.nanmax(point.prices):.2f}")
    return {
        "gap": result.relative_regret(),
        "feasible": result.feasible.mean(),
        "voltage error": difference,
    }


def forecasts(
    net: pp.pandapowerNet, n_train: int, n_test: int, epochs: int | None
) -> dict[str, float]:
    """The set-points are chosen on a forecast that errs by 3% at each bus."""
    problem, X, loads = make_acopf(net, n_train + n_test, load_uncertainty=0.03, random_state=0)
    regrets = {}
    for estimator in (
        TwoStageRegressor(problem, random_state=0),
        LtOFRegressor(problem, epochs=epochs, random_state=0),
    ):
        x = estimator.fit(X[:n_train], loads[:n_train]).predict(X[n_train:])
        name, result = type(estimator).__name__, assess(problem, x, loads[n_train:])
        regrets[name] = result.relative_regret()
        print(f"  {name:18} regret {regrets[name]:.2%}, {result.feasible.mean():.0%} feasible")
    return regrets


def main(arguments: Sequence[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="a small grid and a brief fit")
    short = parser.parse_args(arguments).short
    net = pandapower.networks.case14() if short else pandapower.networks.case39()
    figures: dict[str, float] = {}
    for part in (outages, forecasts):
        print(part.__doc__)
        figures |= part(net, *((200, 15, 2) if short else (5000, 300, None)))
    return figures


if __name__ == "__main__":
    main()
