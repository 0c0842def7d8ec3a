"""Dispatch a pandapower grid with a network, and check the answer with pandapower itself."""

import argparse
import time

import numpy as np
import pandapower as pp
import pandapower.networks

from estimators import LtOFRegressor, TwoStageRegressor
from ltof_gym.datasets import make_acopf
from ltof_gym.metrics import assess


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="a small grid and a brief fit")
    short = parser.parse_args().short
    net = pandapower.networks.case14() if short else pandapower.networks.case39()
    n_train, n_test, epochs = (300, 15, 3) if short else (5000, 300, None)
    problem, forecasts, loads = make_acopf(
        net, n_train + n_test, load_uncertainty=0.03, random_state=0
    )
    train, test = slice(n_train), slice(n_train, None)

    print("The loads are known.")
    model = LtOFRegressor(problem, epochs=epochs, random_state=0).fit(loads[train])
    model.predict(loads[:1])
    started = time.perf_counter()
    decisions = model.decide(loads[test])
    seconds = (time.perf_counter() - started) / n_test
    served = decisions.status != "failed"
    x, true = decisions.x[served], loads[test][served]
    result, ipopt = assess(problem, x, true), np.median(problem.solve(true).seconds)
    print(f"  {served.sum()} of {n_test} rows can be served, {result.feasible.sum()} are feasible")
    print(f"  {np.sum(decisions.status == 'solver')} went to IPOPT")
    print(f"  cost gap {result.relative_regret():.4%}")
    print(f"  {seconds * 1e6:.0f} us a row, against {ipopt * 1e3:.1f} ms for IPOPT")

    dispatched = problem.write_decision(net, x[0], true[0])
    pp.runpp(dispatched, numba=False)
    difference = abs(dispatched.res_bus.vm_pu - problem.operating_point(x[0], true[0]).vm[0]).max()
    print(f"  pandapower's voltages differ from ours by {difference:.0e} p.u.")

    print("The set-points are chosen on a forecast that errs by 3% at each bus.")
    for estimator in (
        TwoStageRegressor(problem, random_state=0),
        LtOFRegressor(problem, epochs=epochs, random_state=0),
    ):
        estimator.fit(forecasts[train], loads[train])
        result = assess(problem, estimator.predict(forecasts[test][served]), true)
        print(
            f"  {type(estimator).__name__:18} regret {result.relative_regret():.2%}, "
            f"{result.feasible.mean():.0%} feasible"
        )


if __name__ == "__main__":
    main()
