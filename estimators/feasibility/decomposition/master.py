"""The master problem of the L-shaped method: the first stage, above cuts of the recourse cost."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from ltof_gym._core.compiled import compiled
from ltof_gym.solvers.checked import solve_checked
from ltof_gym.solvers.instance import Instance, Limits
from ltof_gym.solvers.native.branching import FAILED, PROVEN, branch_and_bound
from ltof_gym.solvers.native.dual_simplex import empty_basis, load
from ltof_gym.structure import as_sparse

#: A master with more entries than this, once its fixed variables are gone, goes to HiGHS.
MAX_TABLEAU = 200_000
#: The pivots of our own search, and the nodes of HiGHS's, after which the best point is taken.
PIVOTS, NODES = 300, 200
#: The integers that one step of fix-and-optimize frees.
WINDOW = 16
FAR = 1e4
#: A row of fixed variables may be missed by this share of its terms.
ROUNDING = 1e-9


class Master(NamedTuple):
    """Minimize ``costs @ z + z' hessian z / 2`` with ``sides[0] <= matrix @ z <= sides[1]``.

    The matrices are dense. `sizes` holds a typical size of each variable, or 0 if none is known.
    """

    costs: np.ndarray
    hessian: np.ndarray | None
    matrix: np.ndarray
    sides: np.ndarray
    integer: np.ndarray
    sizes: np.ndarray

    def cost(self, z: np.ndarray) -> float:
        """The objective at `z`."""
        return float(self.costs @ z + (0 if self.hessian is None else z @ self.hessian @ z / 2))

    def solve(
        self, box: np.ndarray, start: np.ndarray, gap: float, exact: bool
    ) -> np.ndarray | None:
        """The best point found within `box`, or `None`.

        Our own short search is tried first, unless the point must be `exact`. Otherwise HiGHS or
        SCIP goes on to an absolute `gap`.
        """
        if self.hessian is not None:
            return self._by_solver(box, start, gap)
        if (presolved := self._presolved(box)) is None:
            return None
        small, box, free, z = presolved
        if free.any():
            fits = small.matrix.size <= MAX_TABLEAU and not exact
            found = small._by_windows(box, start[free]) if fits else None
            if found is None and (found := small._by_solver(box, start[free], gap)) is None:
                return None
            z[free] = found
        return z

    def _by_windows(self, box: np.ndarray, start: np.ndarray) -> np.ndarray | None:
        """A short search of the whole; then fix-and-optimize, unless that proved its point best.

        Branch and bound is slow on parts that barely interact, such as the hours of a day. Each
        window frees a few integers that are close in the graph of the constraints.
        """
        z, proven = self._by_tableau(box, start)
        if z is None or proven or self.integer.sum() <= WINDOW:
            return z
        pattern = (self.matrix != 0).astype(np.float32)
        order = reverse_cuthill_mckee(sparse.csr_array(pattern.T @ pattern), symmetric_mode=True)
        order, cost = order[self.integer[order]], self.cost(z)
        for first in range(0, len(order) - WINDOW // 2, WINDOW // 2):
            held = self.integer.copy()
            held[order[first : first + WINDOW]] = False
            if presolved := self._presolved(np.where(held, z, box)):
                small, window, free, trial = presolved
                if free.any() and (found := small._by_tableau(window, z[free])[0]) is not None:
                    trial[free] = found
                    z, cost = (trial, self.cost(trial)) if self.cost(trial) < cost else (z, cost)
        return z

    def _presolved(
        self, box: np.ndarray
    ) -> tuple[Master, np.ndarray, np.ndarray, np.ndarray] | None:
        """The problem and the box of the variables that are left to find, those, and the rest."""
        box, free = box.copy(), box[0] < box[1]
        z, matrix = np.where(free, 0.0, box[0]), self.matrix[:, free]
        sides, counts = self.sides - self.matrix @ z, np.count_nonzero(matrix, axis=1)
        allowed = ROUNDING * (np.abs(self.matrix[counts == 0]) @ np.abs(z))
        if (np.maximum(sides[0], -sides[1])[counts == 0] > allowed).any():
            return None
        # A row of one free variable is a bound on it.
        rows, columns = np.nonzero(matrix[counts == 1])
        limits = np.sort(sides[:, counts == 1] / matrix[counts == 1][rows, columns], 0)
        np.maximum.at(box[0], np.flatnonzero(free)[columns], limits[0])
        np.minimum.at(box[1], np.flatnonzero(free)[columns], limits[1])
        box[:, self.integer] = (
            np.ceil(box[0] - ROUNDING)[self.integer],
            np.floor(box[1] + ROUNDING)[self.integer],
        )
        if (box[0] - box[1] > ROUNDING * np.abs(box).min(0)).any():
            return None
        # A variable in no other row rests on its cheaper bound.
        alone, used = free.copy(), matrix[counts > 1].any(0)
        alone[free] = ~used
        resting = np.select([self.costs > 0, self.costs < 0], list(box), np.clip(0.0, *box))
        z[alone], free = resting[alone], free & ~alone
        rest = matrix[counts > 1][:, used], sides[:, counts > 1]
        small = Master(self.costs[free], None, *rest, self.integer[free], self.sizes[free])
        return small, np.sort(box[:, free], 0), free, z

    def _by_tableau(self, box: np.ndarray, start: np.ndarray) -> tuple[np.ndarray | None, bool]:
        """Our own branch and bound, in units near 1: its best point, and whether that is proven."""
        magnitudes = np.abs(self.matrix)
        terms = (magnitudes * self.sizes).max(1)
        implied = np.divide(
            terms[:, None], magnitudes, np.zeros(magnitudes.shape), where=magnitudes > 0
        )
        units = np.where(self.sizes > 0, self.sizes, implied.max(0))
        units[self.integer | (units == 0)] = 1.0
        rows, costs = (magnitudes * units).max(1), self.costs * units
        lower, upper = np.hstack([box / units, self.sides / rows])
        matrix, z = np.ascontiguousarray(self.matrix * units / rows[:, None]), np.empty(len(units))
        costs /= np.abs(costs).max() or 1.0
        far = max(FAR, 30 * self.sizes[self.integer].max(initial=0.0))
        verdict = _search(matrix, costs, lower, upper, self.integer, start, far, z, PIVOTS)
        z = np.clip(np.where(self.integer, np.rint(z), z * units), *box)
        return None if verdict == FAILED else z, verdict == PROVEN

    def _by_solver(self, box: np.ndarray, start: np.ndarray, gap: float) -> np.ndarray | None:
        hessian = as_sparse((len(start),) * 2 if self.hessian is None else self.hessian)
        rows = sparse.csr_array(self.matrix), (self.sides[0], self.sides[1])
        instance = Instance(hessian, self.costs, (box[0], box[1]), *rows, self.integer)
        limits = Limits(gap=0.0, nodes=NODES, absolute_gap=gap)
        answer = solve_checked(instance, limits, np.where(self.integer, start, np.nan))
        return None if answer.x is None else instance.snapped(answer.x)


@compiled
def _search(
    matrix: np.ndarray, costs: np.ndarray, lower: np.ndarray, upper: np.ndarray,
    integer: np.ndarray, guess: np.ndarray, far: float, z: np.ndarray, budget: int,
) -> int:  # fmt: skip
    m, n = matrix.shape
    basis = empty_basis(m, n, far)
    load(basis, matrix, np.arange(n + m), costs)
    arguments = matrix, costs, lower, upper, integer, guess, budget, 10 * budget, z
    return branch_and_bound(basis, *arguments)[0]
