"""DAQP on a program whose states have been eliminated."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from ltof_gym.control.mpc.linear_program import LinearProgram
from ltof_gym.control.mpc.plan import Plan
from ltof_gym.solvers.external import daqp
from ltof_gym.solvers.instance import Instance

#: Past this growth of a state over the horizon, plain elimination loses too many digits.
MAX_GROWTH = 300.0
#: The curvature lent to binaries, as a share of their own linear or quadratic cost.
BINARY_CURVATURE = 3e-3
#: The share by which a singular Hessian's diagonal grows. It is well below the solve's gap.
RIDGE = 1e-8
#: The most curvature of any variable, over the most of any binary.
MAX_SPREAD = 1e4


class Condensed:
    """The program over `w`, where ``z = basis @ w + shift @ p`` meets the dynamics.

    Usually `w` is the input variables. For a very unstable plant, whose states would then grow
    without limit, the basis is orthonormal.
    """

    def __init__(self, program: LinearProgram) -> None:
        n, dynamics, drive = program.n_controls, program.dynamics.toarray(), program.drive.toarray()
        with np.errstate(all="ignore"):
            solved = linalg.solve_triangular(
                dynamics[:, n:], np.hstack([-dynamics[:, :n], drive]), lower=True
            )
            self.is_plain = np.abs(program.poles).max() ** program.horizon <= MAX_GROWTH
        if self.is_plain:
            basis = np.vstack([np.eye(n), solved[:, :n]])
            shift = np.vstack([np.zeros((n, drive.shape[1])), solved[:, n:]])
        else:
            q, r = linalg.qr(dynamics.T)
            basis = q[:, len(drive) :]
            shift = q[:, : len(drive)] @ linalg.solve_triangular(r[: len(drive)], drive, trans="T")
        self.basis, self.shift = basis[:n], shift[:n]
        hessian = basis.T @ (program.hessian @ basis)
        gradient = basis.T @ (program.hessian @ shift + program.gradient.toarray())

        if program.binary.any() and hessian.any():
            self._tighten(program, hessian, gradient)
            self._curve_binaries(program, hessian, gradient)
        if len(program.encoding.risers):
            self._curve_rises(program, hessian, gradient)

        self.unit = np.ones(n)
        if self.is_plain and (decisive := hessian.diagonal()[program.binary].max(initial=0.0)):
            # Beside an input with a very wide range, DAQP would not tell the binaries' costs apart.
            self.unit = np.sqrt(np.maximum(hessian.diagonal() / (MAX_SPREAD * decisive), 1.0)) ** -1
        hessian, gradient = hessian * np.outer(self.unit, self.unit), gradient * self.unit[:, None]
        if program.binary.any() and linalg.eigvalsh(hessian)[0] < 1e-11 * hessian.diagonal().max():
            # As from two inputs with one effect. DAQP would solve each node many times over.
            hessian += np.diag(RIDGE * hessian.diagonal())
        scale = hessian.diagonal().max() or 1.0
        self.hessian = (hessian + hessian.T) / (2 * scale)
        self.matrix = (program.matrix @ basis)[n if self.is_plain else 0 :] * self.unit
        moved = program.matrix @ shift
        sides = np.array([program.upper - moved, program.lower - moved])
        self.row_units = np.pad(self.unit, (0, len(moved) - n), constant_values=1.0)
        sides /= self.row_units[:, None]
        data = np.vstack([gradient / scale, *sides])
        # Most bounds are constants, which are left out of the product at each step.
        self.constant = daqp.finite(data[:, -1])
        data = data[:, :-1] * (np.abs(self.constant) < daqp.INFINITY)[:, None]
        self.varying = np.flatnonzero(data.any(1))
        self.data = np.column_stack([data, self.constant])[self.varying]
        self.sense = np.zeros(len(moved), dtype=np.intc)
        # A cold solve starts with all binaries off, which saves most of its first iterations.
        self.sense[:n][program.binary] = daqp.BINARY | daqp.AT_LOWER_BOUND
        # After a search or proximal steps a workspace keeps traces, which could decide a tie.
        self.is_resettable = not program.binary.any() and linalg.eigvalsh(self.hessian)[0] > 1e-9

    def _tighten(self, program: LinearProgram, hessian: np.ndarray, gradient: np.ndarray) -> None:
        """Charge the curvature that tracking gives the integers on their binaries, as for rho."""
        code, n = program.encoding, program.n_controls
        steps = program.each(np.eye(code.size)[code.is_step]) @ program.variables[:, :n]
        owners = np.unique(code.owner[code.is_step])
        gaps = code.decoder[owners][:, code.is_step]
        # How far each integer input is above its lowest level, and the square of that at binaries.
        height = program.each(gaps) @ steps
        square = program.each(gaps * (2 * gaps.cumsum(1) - gaps)) @ steps
        rows, own = height @ self.basis, hessian.diagonal()
        ridge = 1e-12 * np.diag(np.where(own > 1e-30 * own.max(), own, own.max()))
        softness = rows @ np.linalg.solve(hessian + ridge, rows.T)
        weights = 1 / softness.diagonal()
        weights *= 0.95 / linalg.eigvalsh(softness * np.sqrt(np.outer(weights, weights)))[-1]
        hessian -= rows.T @ (weights[:, None] * rows)
        gradient -= rows.T @ (weights[:, None] * (height @ self.shift))
        gradient[:, -1] += weights @ (square @ self.basis) / 2

    def _curve_binaries(
        self, program: LinearProgram, hessian: np.ndarray, gradient: np.ndarray
    ) -> None:
        """Add ``eps b (b - 1)``, which is zero at both values, toward a definite Hessian."""
        code, rows = program.encoding, self.basis[program.binary]
        own = np.abs(np.tile(program.hull_cost[code.is_step], program.horizon))[: len(rows)]
        curvature = ((rows @ hessian) * rows).sum(1)
        own = np.where(own > 0, own, curvature / 100)
        largest = min(hessian.diagonal().max(), MAX_SPREAD * (curvature + own).max() or np.inf)
        eps = BINARY_CURVATURE * np.maximum(own, 1e-5 * largest)[:, None]
        hessian += 2 * rows.T @ (eps * rows)
        gradient += 2 * rows.T @ (eps * self.shift[program.binary])
        gradient[:, -1] -= rows.T @ eps[:, 0]

    def _curve_rises(
        self, program: LinearProgram, hessian: np.ndarray, gradient: np.ndarray
    ) -> None:
        """Add ``eps s (s - change)``, which is zero at the least rise `s` and positive above."""
        n = program.n_controls
        (rise, rise_shift), (excess, excess_shift) = (
            (part[:, :n] @ self.basis, part[:, :n] @ self.shift + part[:, program.size :].toarray())
            for part in (program.rises, program.rises - program.rising)
        )
        # The term is concave in the change, by no more than the other variables can spare.
        spare = linalg.eigvalsh(hessian + hessian.diagonal().max() * rise.T @ rise)[0]
        eps = max(spare, 0.0) / 4
        hessian += eps * (rise.T @ excess + excess.T @ rise)
        gradient += eps * (rise.T @ excess_shift + excess.T @ rise_shift)


class Daqp:
    """A workspace for one thread. Each solve starts from the last one's active set."""

    def __init__(self, problem: Condensed, seconds: float) -> None:
        self.problem, self.values = problem, problem.constant.copy()
        n = len(problem.hessian)
        self.gradient, self.upper, self.lower = np.split(self.values, [n, n + len(problem.sense)])
        self.model: Any = None
        self.seconds, self.is_warm = seconds, False

    def limits(self, p: np.ndarray, shifts: np.ndarray | None) -> Instance:
        """The constraints at `p` over the input variables alone, with no cost."""
        problem, n = self.problem, len(self.gradient)
        lower, upper = (
            np.where(abs(side) < daqp.INFINITY, side, np.copysign(np.inf, side))
            for side in self._sides(p, shifts)
        )
        box, rows = (lower[:n] * problem.unit, upper[:n] * problem.unit), (lower[n:], upper[n:])
        binary, matrix = problem.sense[:n] > 0, sparse.csr_array(problem.matrix / problem.unit)
        return Instance(sparse.csr_array((n, n)), np.zeros(n), box, matrix, rows, binary)

    def _sides(self, p: np.ndarray, shifts: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        self.values[self.problem.varying] = self.problem.data.dot(p)
        if shifts is None:
            return self.lower, self.upper
        lower, upper = shifts / self.problem.row_units
        return self.lower + lower, self.upper + upper

    def __call__(self, p: np.ndarray, shifts: np.ndarray | None, seconds: float) -> Plan:
        problem, (lower, upper) = self.problem, self._sides(p, shifts)
        # DAQP keeps pointers into the arrays that it is given.
        self.sides = upper, lower
        if self.model is None or not (self.is_warm or problem.is_resettable):
            self.model, self.sense = daqp.workspace(1e-8, self.seconds), problem.sense.copy()
            arguments = (problem.hessian, self.gradient, problem.matrix, upper, lower, self.sense)
            flag = self.model.setup(*arguments)[0]
        elif self.is_warm:
            flag = self.model.update(f=self.gradient, bupper=upper, blower=lower)
        else:
            self.sense = problem.sense.copy()
            flag = self.model.update(f=self.gradient, bupper=upper, blower=lower, sense=self.sense)
        self.is_warm = True
        if flag >= 0:
            if seconds != self.seconds:
                self.model.settings, self.seconds = {"time_limit": seconds}, seconds
            w, cost, flag, info = self.model.solve()
        if flag != 1:
            self.model = None
        status = daqp.status(flag, flag > 1 and info["solve_time"] >= seconds)
        if flag < 0 or status == "failed":
            return Plan(None, status)
        z = w * problem.unit if problem.is_plain else problem.basis @ w + problem.shift @ p
        return Plan(z, status, cost)
