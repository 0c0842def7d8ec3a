"""PlantIdentifier beside darkgreybox, nfoursid and a hand-written fit, on a real building's log.

Each model is fitted to the first rows. It then finds its state from the last 48 of those, and runs
freely through the rest on the heating and the outdoor temperature alone.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.optimize import least_squares
from scipy.signal import dlsim

from benchmarks.measure import report, timed
from estimators import PlantIdentifier
from ltof_gym.datasets import read_series

WARMUP, INPUTS = 48, ["Ph", "Ta"]
#: The same protocol inside the training rows, on which the defaults were chosen.
EARLIER_CUTS = (300, 350, 400, 430, 460, 500, 540)
#: From a log that begins with the warm-up to the indoor temperature in each of its rows.
FreeRun = Callable[[pd.DataFrame], np.ndarray]
#: darkgreybox's models, with the first guesses in its documentation.
CIRCUITS = {
    "Ti": {"Ci": 132, "Ria": 1},
    "TiTe": {"Ci": 132, "Ce": 600, "Rie": 0.1, "Rea": 1},
    "TiTh": {"Ci": 132, "Ch": 2.55, "Ria": 1, "Rih": 0.65},
    "TiTeTh": {"Ci": 132, "Ch": 2.55, "Ce": 600, "Rie": 0.1, "Rea": 1, "Rih": 0.65},
}


def ours(log: pd.DataFrame) -> FreeRun:
    found = PlantIdentifier(["Ti"], ["Ph"], ["Ta"]).fit(log)
    return lambda later: found.predict(later, WARMUP)[:, 0]


def warmed_up(run: Callable[[np.ndarray, pd.DataFrame], np.ndarray], n_hidden: int) -> FreeRun:
    """A circuit's run from the last reading, with the hidden states that fit the warm-up best."""

    def free_run(later: pd.DataFrame) -> np.ndarray:
        seen, start = later[:WARMUP], np.full(1 + n_hidden, later["Ti"].iloc[0])
        return run(least_squares(lambda x: run(x, seen) - seen["Ti"], start).x, later)

    return free_run


def darkgreybox(name: str, log: pd.DataFrame) -> FreeRun:
    from darkgreybox import models

    def columns(rows: pd.DataFrame) -> dict[str, np.ndarray]:
        return {column: rows[column].to_numpy() for column in INPUTS}

    states = [f"{name[k : k + 2]}0" for k in range(0, len(name), 2)]
    numbers = {state: {"value": log["Ti"].iloc[0]} for state in states}
    numbers |= {key: {"value": value, "min": 1e-3} for key, value in CIRCUITS[name].items()}

    def errors(numbers: Any, model: Any, X: dict, y: np.ndarray) -> np.ndarray:
        # Its explicit Euler step diverges for some trial numbers, which lmfit would not survive.
        return np.nan_to_num(model(numbers, X).Z - y, nan=1e3).clip(-1e3, 1e3)

    model = getattr(models, name)(numbers, 1)
    model.fit(columns(log), log["Ti"].to_numpy(), "leastsq", obj_func=errors)

    def run(start: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
        return model.predict(columns(rows), dict(zip(states, start, strict=True))).Z

    return warmed_up(run, len(states) - 1)


def two_capacities(log: pd.DataFrame) -> FreeRun:
    def run(numbers: np.ndarray, start: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
        inward, outward, loss, heating = np.exp(numbers)
        rates = [[-inward, inward, heating, 0], [outward, -outward - loss, 0, loss]]
        A, B = np.hsplit(expm(np.pad(rates, ((0, 2), (0, 0))))[:2], 2)
        return dlsim((A, B, [[1, 0]], [[0, 0]], 1), rows[INPUTS].to_numpy(), x0=start)[1][:, 0]

    first = log["Ti"].iloc[0]
    found = least_squares(
        lambda p: run(p[:4], np.array([first, p[4]]), log) - log["Ti"], [-2, -3, -5, -5, 18]
    )
    return warmed_up(partial(run, found.x[:4]), 1)


def n4sid(order: int, log: pd.DataFrame) -> FreeRun:
    from nfoursid.kalman import Kalman
    from nfoursid.nfoursid import NFourSID

    mean = log[["Ti", *INPUTS]].mean()
    method = NFourSID(log[mean.index] - mean, ["Ti"], INPUTS, num_block_rows=12)
    method.subspace_identification()
    model, noise = method.system_identification(rank=order)

    def free_run(later: pd.DataFrame) -> np.ndarray:
        observer, rows = Kalman(model, noise), (later[mean.index] - mean).to_numpy()[..., None]
        steps = [observer.step(r[:1] if t < WARMUP else None, r[1:]) for t, r in enumerate(rows)]
        return np.array([filtered.item() for filtered, _ in steps]) + mean["Ti"]

    return free_run


METHODS: dict[str, Callable[[pd.DataFrame], FreeRun]] = {
    "PlantIdentifier": ours,
    "two capacities, by hand": two_capacities,
    **{f"darkgreybox {name}": partial(darkgreybox, name) for name in CIRCUITS},
    **{f"nfoursid, order {order}": partial(n4sid, order) for order in (1, 2, 3, 4)},
}


def free_run_errors(log: pd.DataFrame, cut: int) -> pd.DataFrame:
    """Each method's root mean square error after row `cut`, and its seconds to fit."""
    rows, later = {}, log[cut - WARMUP :]
    for name, fit in METHODS.items():
        free_run, seconds = timed(partial(fit, log[:cut]))
        errors = (free_run(later) - later["Ti"])[WARMUP:]
        rows[name] = {"RMSE": np.sqrt(np.mean(errors**2)), "seconds": seconds}
    return pd.DataFrame(rows).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    log = read_series(parser.parse_args().data / "building_log.csv")
    table, training = free_run_errors(log, 600), log[:600]
    rolling = [free_run_errors(training[: cut + 192], cut)["RMSE"] for cut in EARLIER_CUTS]
    table["RMSE within training"] = np.exp(np.log(rolling).mean(0))
    print(table.round(3))
    report("free-run RMSE", table["RMSE"].iloc[0], at_most=table["RMSE"].iloc[1:].min())
    report("seconds to fit", table["seconds"].iloc[0], at_most=10)


if __name__ == "__main__":
    main()
