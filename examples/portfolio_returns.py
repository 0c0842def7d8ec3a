"""Choose a portfolio for each period from the returns before it, with a time-ordered split.

By default this uses the twelve monthly industry portfolios of Kenneth French's data library,
which the linearmodels package ships. Give --returns for a CSV file of your own: a header, one
column an asset, one row a period, and either a column of dates or the oldest row first.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from estimators import LtOFRegressor, TwoStageRegressor
from ltof_gym._extras import require
from ltof_gym.datasets import read_series
from ltof_gym.metrics import relative_regret
from ltof_gym.problems import Portfolio

WINDOWS = (1, 3, 12)
MIN_PERIODS = 40


def industry_returns() -> pd.DataFrame:
    require("linearmodels", "examples")
    from linearmodels.datasets import french

    return french.load().set_index("dates").loc[:, "NoDur":"Other"]


def as_returns(cells: pd.DataFrame, assets: list[str] | None, percent: bool) -> pd.DataFrame:
    """The file's returns as fractions, oldest first."""
    for name in set(assets or ()) - set(cells):
        raise ValueError(f"There is no column {name!r} among {list(cells)}.")
    cells = cells[assets or slice(None)]
    if cells.columns.has_duplicates:
        raise ValueError(f"Column {cells.columns[cells.columns.duplicated()][0]!r} appears twice.")
    returns = cells.apply(pd.to_numeric, errors="coerce") / (100 if percent else 1)
    for row, column in np.argwhere(~np.isfinite(returns.to_numpy(float)))[:1]:
        place = f"Column {cells.columns[column]!r}, data row {row + 1}"
        raise ValueError(
            f"{place} holds '{cells.iat[row, column]}', which is not a number. Mend it, or name "
            "the columns to use with --assets."
        )
    for name in returns.columns[(returns.min() < -1) | (returns.abs().median() > 0.5)][:1]:
        raise ValueError(
            f"Column {name!r} does not hold returns as fractions, such as 0.01 for 1%. Pass "
            "--percent for percentages; convert prices to returns, and write dates as 2024-01-31."
        )
    if returns.index.has_duplicates:
        raise ValueError(f"{returns.index[returns.index.duplicated()][0]} appears twice.")
    if len(returns) < MIN_PERIODS:
        raise ValueError(f"At least {MIN_PERIODS} periods are needed, not {len(returns)}.")
    return returns.sort_index()


def trailing_means(returns: pd.DataFrame) -> pd.DataFrame:
    """Features known before each period starts."""
    past = returns.shift(1)
    return pd.concat([past.rolling(n).mean().add_suffix(f"_{n}") for n in WINDOWS], axis=1).dropna()


def main(arguments: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--returns", type=Path, help="a CSV file of returns")
    parser.add_argument("--assets", nargs="+", help="the columns to use; by default all")
    parser.add_argument("--percent", action="store_true", help="the file has 1.0 for 1%%")
    parser.add_argument("--decimal", choices=[".", ","], help="where the file is ambiguous")
    parser.add_argument("--date-format", help="such as %%d/%%m/%%Y, where the file is ambiguous")
    parser.add_argument("--risk-aversion", type=float, default=2.0)
    parser.add_argument("--short", action="store_true", help="train briefly")
    args = parser.parse_args(arguments)
    try:
        if args.returns:
            cells = read_series(args.returns, decimal=args.decimal, date_format=args.date_format)
        else:
            cells = industry_returns()
        returns = as_returns(cells, args.assets, args.percent)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    X = trailing_means(returns)
    y, split = returns.loc[X.index], int(0.75 * len(X))
    # The covariance, like the models, sees only the training periods.
    problem = Portfolio(y.iloc[:split].cov(), args.risk_aversion)
    models = {
        "LtOF": LtOFRegressor(problem, epochs=2 if args.short else None, random_state=0),
        "two-stage": TwoStageRegressor(problem, Ridge() if args.short else None, random_state=0),
    }
    test, realized = X.iloc[split:], y.iloc[split:].to_numpy()
    weights = {
        name: model.fit(X.iloc[:split], y.iloc[:split]).predict(test)
        for name, model in models.items()
    }
    weights["historical mean"] = problem.solve(y.iloc[:split].mean().to_numpy()).x
    weights["equal weights"] = np.full((1, y.shape[1]), 1 / y.shape[1])

    print(f"{y.shape[1]} assets: {split} periods to train on, then {len(test)} to test on.")
    table = {}
    for name, x in weights.items():
        earned = (x * realized).sum(1)
        table[name] = {
            "mean return %": 100 * earned.mean(),
            "its standard error": 100 * earned.std() / np.sqrt(len(earned)),
            "volatility %": 100 * earned.std(),
            "regret %": 100 * relative_regret(problem, x, realized),
            "violation": problem.violation(x, realized).max(),
        }
    print(pd.DataFrame(table).T.round(3).to_string())
    print("Regret is measured against perfect foresight, which no real portfolio comes near.")
    return table


if __name__ == "__main__":
    main()
