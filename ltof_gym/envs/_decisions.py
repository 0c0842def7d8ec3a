"""The data and the rules that the single and the batched decision environment share."""

from contextlib import suppress
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from scipy import sparse

from ltof_gym import ops
from ltof_gym._core.arrays import as_array
from ltof_gym._core.compiled import lean_compiled
from ltof_gym._core.graph import Graph
from ltof_gym._core.traced import traced
from ltof_gym.metrics import assess, violation_prices
from ltof_gym.problems.base import Problem
from ltof_gym.structure import project_onto_simplex

#: A formula is replayed by compiled code up to this many inputs and operations. NumPy's matrix
#: products are faster beyond them.
MAX_TRACED_INPUTS, MAX_TRACED_OPERATIONS = 300, 1_200


class DecisionEpisodes:
    """Rows of features and true parameters, and what an action earns in each."""

    def __init__(self, problem: Problem, X: Any, y: Any, regret: bool) -> None:
        self.problem, self.regret = problem, regret
        if y is not None:
            problem.require_clear_stages()
        self.params = problem.whole_parameters(X, y).copy()
        self.features = self.params if y is None else as_array(X, "X", (None, None))
        if not len(self.features):
            raise ValueError("X needs at least one row.")
        # An action's recourse is ignored, since the environment chooses the best one.
        first = None if problem.first_columns is None else problem.first_stage
        self.first, self.columns = (first, problem.first_columns) if first else (problem, None)
        # Known parameters in linear constraints are part of what makes an action admissible.
        self.sees_parameters = y is None and self.first.is_polyhedral
        masks = *self.first.uncertain_constraints, np.zeros(self.first.n_variables, bool)
        self.enforced = ~np.concatenate(masks) | self.sees_parameters
        self._prices: np.ndarray | None = None

        lowest, highest = self.features.min(0), self.features.max(0)
        self.observation_space = Box(lowest - 1, highest + 1, dtype=np.float64)
        upper = np.minimum(problem.upper, problem.simplex_total or np.inf)
        self.action_space = Box(problem.lower.copy(), upper, dtype=np.float64)

    def play(self, rows: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """The rewards and the info for checked actions, which are made admissible in place."""
        problem, first, params = self.problem, self.first, self.params[rows]
        columns = slice(None) if self.columns is None else self.columns
        chosen = actions[:, columns]
        cost, violations = first.cost_and_violations(chosen, params)
        moved = violations[:, self.enforced].any(1)
        if moved.any():
            chosen[moved] = self._nearest(chosen[moved], params[moved])
            cost[moved], violations[moved] = first.cost_and_violations(chosen[moved], params[moved])
            actions[:, columns] = chosen
        judge = first
        if not problem.completes_by_formula:
            judge, whole = problem.realized(actions, params)
            cost, violations = judge.cost_and_violations(whole, params)
        if violations.any():
            if self._prices is None:
                self._prices = violation_prices(judge, self.params)
            cost = cost + violations @ self._prices
        info = {"action": actions, "projected": moved, "violation": violations.max(1)}
        if self.regret:
            info["regret"] = assess(problem, actions, params).regret
        return -cost, info

    def play_one(self, row: int, action: Any) -> tuple[float, dict[str, Any]]:
        """`play` for one action, with a short path for one that plainly meets every constraint."""
        if (
            type(action) is np.ndarray
            and action.shape == self.action_space.shape
            and self._is_plain
        ):
            x, params = action.astype(np.float64), self.params[row : row + 1]
            chosen = x if self.columns is None else x[self.columns]
            fits = _meets_rows(chosen, params, *self._rows)
            moved = not fits and self.first.simplex_total is not None and bool(np.isfinite(x).all())
            if moved:
                chosen[:] = project_onto_simplex(chosen, self.first.simplex_total or 1.0)
            if (fits or moved) and isfinite(cost := self._cost(chosen[None], params)):
                if moved and self.columns is not None:
                    x[self.columns] = chosen
                return -cost, {"action": x, "projected": moved, "violation": 0.0}
        actions = as_array(action, "The action", (self.problem.n_variables,))[None]
        rewards, infos = self.play(np.array([row]), actions)
        return float(rewards[0]), {k: v[0] if v.ndim > 1 else v.item() for k, v in infos.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_traced"}

    def _nearest(self, x: np.ndarray, params: np.ndarray) -> np.ndarray:
        if self.sees_parameters:
            nearest = self.first.nearest(x, params)
        else:
            nearest = self.first.nearest(x, known=params[:, self.first.n_unknown :])
        return nearest.require_solved("Finding an admissible action").x

    @cached_property
    def _is_plain(self) -> bool:
        has_formula = self.first.is_polyhedral or self._traced is not None
        return has_formula and self.problem.completes_by_formula and not self.regret

    def _cost(self, x: np.ndarray, params: np.ndarray) -> float:
        """One row's cost; not finite if it may miss a nonlinear constraint."""
        if self._traced is None:
            return self.first.cost(x, params).item()
        return self._traced(np.concatenate((x, params), 1)).item()

    @cached_property
    def _traced(self) -> Any:
        first, n = self.first, self.first.n_variables

        def formula(row: ops.Array) -> ops.Array:
            x, params = row[:, :n], row[:, n:]
            cost, equalities = first.cost(x, params), first.equalities(x, params)
            excess = ops.concatenate([first.inequalities(x, params), equalities, -equalities])
            for column in excess.T:
                cost = cost + ops.where(ops.greater(1e-300, column), 0.0, np.inf)
            return cost[:, None]

        if n + first.n_parameters <= MAX_TRACED_INPUTS:
            with suppress(Exception):  # Not every formula runs on symbols.
                size = Graph.of(formula, n + first.n_parameters).function.n_instructions()
                probe = np.hstack(
                    [np.clip(np.full(n, 0.5), first.lower, first.upper), self.params[0]]
                )
                if size <= MAX_TRACED_OPERATIONS:
                    return traced(formula, probe[None])
        return None

    @cached_property
    def _rows(self) -> tuple[Any, ...]:
        """The arguments of `_meets_rows`, in few arrays since each adds to the cost of a call."""
        first = self.first
        parts = first.linear_inequalities, first.linear_equalities
        blocks = [[part.sparse_matrix, -part.sparse_slope(first.n_parameters)] for part in parts]
        matrix = sparse.block_array(blocks, format="csr")
        offsets = np.concatenate([part.offset for part in parts])
        domain = np.array([first.lower, first.upper, first.integrality]).clip(-1e300, 1e300)
        share = 0.0 if first.has_absolute_tolerance else float(first.tolerance)
        places = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)
        return domain, *places, matrix.data, offsets, len(parts[0]), share


@lean_compiled
def _meets_rows(
    x: np.ndarray, params: np.ndarray, domain: np.ndarray, starts: np.ndarray, columns: np.ndarray,
    entries: np.ndarray, offsets: np.ndarray, n_inequalities: int, tolerance: float,
) -> bool:  # fmt: skip
    """Whether `x` is within its domain, and meets each linear row to a share of its terms."""
    n = len(x)
    for j in range(n):
        if not domain[0, j] <= x[j] <= domain[1, j] or (domain[2, j] and x[j] != np.rint(x[j])):
            return False
    for i in range(len(offsets)):
        excess, terms = -offsets[i], 0.0
        for k in range(starts[i], starts[i + 1]):
            if columns[k] < n:
                excess += entries[k] * x[columns[k]]
                terms += abs(entries[k] * x[columns[k]])
            else:
                excess += entries[k] * params[0, columns[k] - n]
        if (excess if i < n_inequalities else abs(excess)) > tolerance * terms:
            return False
    return True
