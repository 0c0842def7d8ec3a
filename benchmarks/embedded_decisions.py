"""Exported C beside CVXPYgen's generated solvers, on a portfolio and a QP over a polytope.

Both are called from one C loop over the same rows of known parameters, built with the same flags.
"""

import argparse
import ctypes
import io
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd

from benchmarks.measure import report, seconds_per_call
from estimators import LtOFRegressor, export_c
from ltof_gym.datasets import make_portfolio
from ltof_gym.problems import from_cvxpy

FLAGS, N_TEST = ["-O3", "-march=native", "-fPIC"], 200
LOOP = """
{include}
void run(int count, const double *p, double *x) {{
    for (int row = 0; row < count; row++, p += {n}, x += {n}) {{ {call} }}
}}
"""
GENERATED = """for (int i = 0; i < {n}; i++) cpg_update_p(i, p[i]);
    cpg_solve();
    for (int i = 0; i < {n}; i++) x[i] = CPG_Result.prim->x[i];"""


def models() -> Iterator[tuple[str, cp.Problem, np.ndarray]]:
    portfolio, _, returns = make_portfolio(5000, random_state=0)
    x, p = cp.Variable(50, name="x"), cp.Parameter(50, name="p")
    risk = portfolio.risk_aversion * cp.quad_form(x, cp.psd_wrap(portfolio.covariance))
    yield "portfolio", cp.Problem(cp.Maximize(p @ x - risk), [cp.sum(x) == 1, x >= 0]), returns
    rng = np.random.default_rng(0)
    x, p = cp.Variable(40, name="x"), cp.Parameter(40, name="p")
    cost = cp.quad_form(x, np.diag(rng.uniform(0.5, 2, 40))) - p @ x
    rules = [rng.normal(size=(10, 40)) @ x == 0, rng.normal(size=(30, 40)) @ x <= 3]
    yield "polytope", cp.Problem(cp.Minimize(cost), rules), rng.normal(0.5, 0.5, (5000, 40))


def timed_in_c(code: str, inputs: list, rows: np.ndarray) -> tuple[np.ndarray, float]:
    """The decisions of the loop in `code`, and its seconds for one row."""
    Path("loop.c").write_text(code)
    subprocess.run(
        ["cc", *FLAGS, "-w", "-shared", "loop.c", *inputs, "-lm", "-o", "loop.so"], check=True
    )
    run, x = ctypes.CDLL(str(Path("loop.so").resolve())).run, np.empty_like(rows)
    return x, seconds_per_call(lambda: run(len(rows), rows.ctypes, x.ctypes)) / len(rows)


def exported(model: LtOFRegressor, rows: np.ndarray) -> tuple[np.ndarray, float]:
    export_c(model, "model.c")
    code = LOOP.format(include='#include "model.h"', n=rows.shape[1], call="predict(p, x);")
    return timed_in_c(code, ["model.c"], rows)


def generated(model: cp.Problem, solver: str, rows: np.ndarray) -> tuple[np.ndarray, float]:
    from cvxpygen import cpg

    model.param_dict["p"].value, n = rows[0], rows.shape[1]
    with redirect_stdout(io.StringIO()):
        cpg.generate_code(model, "code", solver, wrapper=False)
    options = [f"-DCMAKE_C_FLAGS={' '.join(FLAGS)}", "-DCMAKE_BUILD_TYPE=Release"]
    for arguments in (["-S", "code/c", "-B", "build", *options], ["--build", "build", "-t", "cpg"]):
        subprocess.run(["cmake", *arguments], check=True, capture_output=True)
    folders = {f"-I{header.parent}" for header in Path().rglob("*.h")}
    include = '#include "cpg_workspace.h"\n#include "cpg_solve.h"'
    code = LOOP.format(include=include, n=n, call=GENERATED.format(n=n))
    return timed_in_c(
        code,
        [*folders, *sorted(Path("build").rglob("*.a"), key=lambda a: "cpg" not in a.name)],
        rows,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--solvers", nargs="+", default=["OSQP", "ECOS"])
    solvers = parser.parse_args().solvers
    for name, model, rows in models():
        problem, test = from_cvxpy(model), np.ascontiguousarray(rows[:N_TEST])
        learned, best = (
            LtOFRegressor(problem, random_state=0).fit(rows[N_TEST:]),
            problem.solve(test),
        )
        results = {}
        for method in ("export_c", *solvers):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                try:
                    x, seconds = (
                        exported(learned, test)
                        if method == "export_c"
                        else generated(model, method, test)
                    )
                except (subprocess.CalledProcessError, ValueError) as error:
                    print(f"{method} did not build: {error}")
                    continue
            gap = (
                np.abs(problem.objective(x, test) - best.objective).sum()
                / np.abs(best.objective).sum()
            )
            results[method] = {
                "us": 1e6 * seconds,
                "gap": gap,
                "violation": problem.violation(x, test).max(),
            }
        table = pd.DataFrame(results).T
        print(f"\n{name}\n{table.to_string(float_format='{:.3g}'.format)}")
        speedup = table["us"].iloc[1:].min() / table["us"].iloc[0]
        report(f"{name}: speed over CVXPYgen's fastest", speedup, at_least=5)


if __name__ == "__main__":
    main()
