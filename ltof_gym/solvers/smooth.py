"""Smooth programs in any units: IPOPT from several starts, and branching on integers."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from ltof_gym.solvers.branch_and_bound import branch_and_bound
from ltof_gym.solvers.equilibration import Scaling, rescaled
from ltof_gym.solvers.external.ipopt import Formula, Ipopt
from ltof_gym.solvers.instance import Answer, Box, Instance, Limits
from ltof_gym.solvers.polyhedron import Polyhedron
from ltof_gym.solvers.refinement import LARGEST, SETTLED, Trial, denoised, refine
from ltof_gym.solvers.solution import Status
from ltof_gym.structure import independent_rows, row_lengths

#: IPOPT copes with sizes within 64 of one, so they are changed by powers of 2 ** this only.
BITS = 12
#: IPOPT needs independent equalities. The others become bands this narrow, so they still count.
BAND = 1e-8
#: The random moves that measure the size of the cost and of each constraint.
N_MOVES = 7


class SmoothSolver:
    """Maps a row of parameters to the best local optimum found, and a status.

    Parameters
    ----------
    formula : callable
        As for `Ipopt`. Its first constraints are the linear rows of `region`, which may read
        just the first parameters.
    region : Polyhedron
    n_parameters : int
    is_feasible : callable
        Judges one decision and one row of parameters by the model as written.
    n_starts : int
    limits : Limits
    """

    def __init__(
        self,
        formula: Formula,
        region: Polyhedron,
        n_parameters: int,
        is_feasible: Callable[[np.ndarray, np.ndarray], bool],
        n_starts: int,
        limits: Limits,
    ) -> None:
        self.formula, self.region, self.is_feasible = formula, region, is_feasible
        self.box, self.n_starts, self.limits = (region.lower, region.upper), n_starts, limits
        linear = region.inequalities.sparse_matrix, region.equalities.sparse_matrix
        slopes = region.equalities.slope, region.inequalities.slope
        self.width = max((slope.shape[1] for slope in slopes if slope is not None), default=0)
        options = {"max_wall_time": min(limits.seconds, 1e20)}
        self.ipopt = Ipopt(formula, *self.box, n_parameters, options, linear, scalable=True)
        rows = rescaled(linear[1], 1.0, self._units(region.row_bounds()))
        spare = np.ones(rows.shape[0], bool)
        spare[independent_rows(rows / row_lengths(rows)[:, None])] = False
        for side, sign in (("lbg", -1), ("ubg", 1)):
            self.ipopt.sides[side][self.ipopt.n_inequalities + np.flatnonzero(spare)] = sign * BAND

    def __call__(
        self, params: np.ndarray, guess: np.ndarray | None = None
    ) -> tuple[np.ndarray, Status]:
        """With a `guess`, the usual starts are tried only if the run from it fails."""
        (lower, upper), known = self.box, [] if guess is None else [guess]
        units = self._units(self.region.row_bounds(params[: self.width]))
        middle = (
            starting_points(lower / units, upper / units, 1)[0] * units if guess is None else guess
        )

        def rescale(x: np.ndarray) -> Scaling:
            own = np.where(self.region.integrality | (x == 0), 1.0, np.abs(x))
            return self._scaling(params, x, own)

        def attempt(scaling: Scaling, limits: Limits) -> Trial:
            answer = self._search(params, scaling, known, guess is None, limits)
            if (x := answer.x) is None:
                return Trial(answer)
            known[:] = [x]
            # A unit that is far too large is harmful only if it sets the size of the cost.
            resolved = scaling.rows[0] < SETTLED * rescale(x).rows[0]
            if resolved:
                x = denoised(x / scaling.units, (lower / scaling.units, upper / scaling.units))
                x *= scaling.units
            feasible = self.is_feasible(x, params)
            resolved &= np.abs(x / scaling.units).max() < LARGEST
            return Trial(answer._replace(x=x), feasible, feasible, resolved)

        first = self._scaling(params, middle, units)
        answer = refine(first, rescale, attempt, self.box, self.limits)
        x = np.full(len(lower), np.nan) if answer.x is None else answer.x
        return x, self.limits.verdict(answer)

    def _units(self, sides: Box) -> np.ndarray:
        region, n = self.region, len(self.region.lower)
        costless = sparse.csr_array((n, n)), np.zeros(n)
        linear = Instance(*costless, self.box, region.sparse_matrix, sides, region.integrality)
        return _coarse(Scaling.of(linear).units)

    def _scaling(self, params: np.ndarray, x: np.ndarray, units: np.ndarray) -> Scaling:
        """`units`, and how much the cost and each constraint change for each unit moved at `x`."""
        moves = np.random.default_rng(0).uniform(-1, 1, (N_MOVES + 1, len(x)))
        points = np.clip(x + units * moves, *self.box)
        with np.errstate(all="ignore"):
            values = np.column_stack(self.formula(points, np.tile(params, (len(points), 1))))
            changes = np.abs(np.diff(values, axis=0)) / np.sqrt(len(x))
        changes = np.ma.masked_where(~np.isfinite(changes) | (changes == 0), changes)
        return Scaling(units, np.ma.median(changes, 0).filled(1.0))

    def _search(
        self,
        params: np.ndarray,
        scaling: Scaling,
        known: list[np.ndarray],
        wide: bool,
        limits: Limits,
    ) -> Answer:
        units, sizes = map(_coarse, scaling)
        row = np.concatenate([params, units, 1 / sizes])
        # Bounds far beyond the units would scatter the starts where no answer is.
        box = self.box[0] / units, self.box[1] / units
        lower, upper = (
            np.where(np.abs(side) > 2**BITS, np.copysign(np.inf, side), side) for side in box
        )
        usual = [*starting_points(lower, upper, self.n_starts)]
        given = [x / units for x in known]

        def relax(box: Box, parent: np.ndarray | None) -> tuple[np.ndarray | None, Status, float]:
            if (box[0] == box[1]).all():
                x = box[0] * units
                cost = self.formula(x[None], params[None])[0][0] / sizes[0]
                return box[0], "local" if self.is_feasible(x, params) else "infeasible", cost
            best = partial(self.ipopt.best, row, lbx=box[0], ubx=box[1])
            found = best([parent] if parent is not None else given + usual if wide else given)
            if found.status == "failed" or (
                parent is None and not wide and found.status != "local"
            ):
                found = best(usual)
            return found[:3]

        if self.region.integrality.any():
            z, status = branch_and_bound(relax, box, self.region.integrality, limits)[:2]
            return Answer(None if z is None else z * units, status)
        z, status, _ = relax(box, None)
        return Answer(z * units if status == "local" else None, status)


def starting_points(lower: np.ndarray, upper: np.ndarray, count: int) -> np.ndarray:
    """The middle of the bounds, then fixed random points, ever farther out where unbounded."""
    rng, shape = np.random.default_rng(0), (count, len(lower))
    share, steps = rng.uniform(size=shape), rng.normal(size=shape)
    # Mirrored pairs look on both sides of the middle.
    steps[2::2] = -steps[1:-1:2]
    steps *= np.arange(count)[:, None]
    share[0] = 0.5
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
    lower, upper = np.where(has_lower, lower, 0), np.where(has_upper, upper, 0)
    return np.select(
        [has_lower & has_upper, has_lower, has_upper],
        [lower + share * (upper - lower), lower + 1 + abs(steps), upper - 1 - abs(steps)],
        steps,
    )


def _coarse(sizes: np.ndarray) -> np.ndarray:
    return np.exp2(BITS * np.rint(np.log2(sizes) / BITS))
