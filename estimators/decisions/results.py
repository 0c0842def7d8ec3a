"""Decisions with their statuses, and the error for a row that has none."""

from dataclasses import dataclass

import numpy as np

from estimators.feasibility.base import Outcome

STATUS_NAMES = np.array([outcome.name.lower() for outcome in Outcome], dtype=object)


@dataclass(eq=False)
class Decisions:
    """Decisions, and how each came about.

    Attributes
    ----------
    x : ndarray of shape (rows, n_variables)
        NaN in a row that failed.
    status : ndarray of str, of shape (rows,)
        "network" (the network and its tensor layer were enough), "restored" (projected or
        repaired after it), "solver", "fallback" (solved for more typical parameters than the
        predicted ones), "unchecked" (feasibility is off) or "failed".
    cause : ndarray of str, of shape (rows,)
        Why a row failed, where its parameters alone show it; otherwise "".
    """

    x: np.ndarray
    status: np.ndarray
    cause: np.ndarray


def failure(rows: np.ndarray, cause: str = "") -> ValueError:
    """The error for rows that have no feasible decision, with the `cause` in the first."""
    cause = cause.rstrip(".") or "the constraints probably admit none there"
    return ValueError(
        f"No feasible decision was found for {len(rows)} row(s), first for row {rows[0]}: {cause}. "
        "decide(X) returns the other rows, with a status."
    )


def only(x: np.ndarray, outcome: np.ndarray | Outcome) -> np.ndarray:
    """The decision in a batch of one row, or the error if it has none."""
    if np.ravel(outcome)[0] == Outcome.FAILED:
        raise failure(np.zeros(1, int))
    return x[0]
