"""The columns of a row of parameters: the loads, then whatever else varies."""

from collections.abc import Sequence

import numpy as np

from ltof_gym.problems.acopf.grid import Grid, refuse

KINDS = ("branch_status", "gen_status", "gen_max", "gen_cost")
#: The nominal `gen_max` of a generator that has none, in multiples of the whole load.
UNLIMITED = 10.0


class Parameters:
    """The layout of a row, and the case's own values.

    Attributes
    ----------
    vary : tuple of str
    names : list of str
    nominal : ndarray of shape (n_parameters,)
    columns : dict of str to slice
        Where "loads" and each entry of `vary` stand.
    branch_column : ndarray of int
        For each branch, its place within "branch_status".
    """

    def __init__(self, grid: Grid, vary: str | Sequence[str] | None) -> None:
        self.vary = (vary,) if isinstance(vary, str) else tuple(() if vary is None else vary)
        if isinstance(vary, set | frozenset) or len(set(self.vary) & set(KINDS)) < len(self.vary):
            raise ValueError(f"vary must be a list of distinct names from {KINDS}, not {vary!r}.")
        buses, branches, base = grid.buses, grid.branches, grid.base_mva
        own = np.flatnonzero(~grid.generators.is_converter)
        generators = grid.generators.take(own)
        _, first, column = np.unique(branches.names, return_index=True, return_inverse=True)
        self.branch_column = np.argsort(np.argsort(first))[column]
        elements = branches.take(np.sort(first))
        highest = generators.limits[:, 0, 1] * base
        highest = np.where(np.isfinite(highest), highest, UNLIMITED * abs(buses.load).sum())
        blocks = {
            "branch_status": (elements.names, elements.in_service),
            "gen_status": (generators.names, generators.in_service),
            "gen_max": (generators.names, highest),
            "gen_cost": (generators.names, grid.costs.polynomial[2 * own, -2] / base),
        }
        self.names = [f"{kind} of {name}" for kind in ("pd", "qd") for name in buses.names]
        self.columns = {"loads": slice(0, len(self.names))}
        for kind in self.vary:
            start = len(self.names)
            self.names += [f"{kind} of {name}" for name in blocks[kind][0]]
            self.columns[kind] = slice(start, len(self.names))
        self.nominal = np.concatenate([*buses.load.T, *(blocks[kind][1] for kind in self.vary)])
        self._statuses = [self.columns[kind] for kind in self.vary if kind.endswith("status")]

    @property
    def has_outages(self) -> bool:
        """Whether any status varies."""
        return bool(self._statuses)

    def check(self, params: np.ndarray) -> None:
        """Refuse a status that is neither 1 nor 0."""
        for columns in self._statuses:
            if (wrong := params[:, columns] != (params[:, columns] > 0)).any():
                names = np.array(self.names[columns])[wrong.any(0)]
                refuse(names.tolist(), "a status must be 1, for in service, or 0")

    def rounded(self, params: np.ndarray) -> np.ndarray:
        """Estimated rows with each status set to the likelier value."""
        params = params.copy() if self._statuses else params
        for columns in self._statuses:
            params[:, columns] = params[:, columns] > 0.5
        return params
