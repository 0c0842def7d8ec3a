"""A piecewise-linear plant's MILP or MIQP over a horizon."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ltof_gym.control.mpc.piecewise.atoms import NotPiecewiseLinear
from ltof_gym.control.mpc.piecewise.forms import HUGE
from ltof_gym.control.mpc.piecewise.stage import Stage
from ltof_gym.control.mpc.program import HorizonProgram, is_convex, require_size
from ltof_gym.solvers.instance import Instance
from ltof_gym.systems import ControlSystem

#: A big-M of more scales than this is beyond a solver's precision, so it counts as no bound.
MAX_BOUND = 1e6
TERMS = {
    "hinge": "relu, abs, minimum, maximum or clip",
    "comparison": "comparison",
    "product": "product with an integer input, or where,",
}


class Placed(NamedTuple):
    """Each atom at each step: its `kind`, `formula`, first `row`, `column`, and its `origin`.

    Atoms of one origin are the same term of a formula at different steps.
    """

    kind: np.ndarray
    formula: np.ndarray
    row: np.ndarray
    column: np.ndarray
    origin: np.ndarray


class PiecewiseProgram(HorizonProgram):
    """Adds the formulas. The columns are `z`, the present state, and each step's atoms.

    Attributes
    ----------
    atoms : Placed
    soft_rows, soft_limits : ndarray of int
        The rows of state bounds and constraints, and the column of `Rollout.violations` for each.
    """

    def __init__(self, system: ControlSystem, horizon: int, terminal_bounds: bool) -> None:
        super().__init__(system, horizon, False, terminal_bounds)
        n, code = system.n_states, self.encoding
        self.parts = Stage(system, code, horizon, False), Stage(system, code, 1, True)
        for stage in self.parts:
            if not is_convex(stage.hessian(np.ones(system.n_signals)).full()):
                raise NotPiecewiseLinear("cost is not convex in its products")
        self.width = self.size + n + sum(s.n_steps * (s.size - s.n_given) for s in self.parts)
        require_size(self.width)
        states = np.roll(self.n_controls + np.arange((horizon + 1) * n), n).reshape(-1, n)
        actions = self.stages[:, : code.size]
        limits = self.matrix[self.n_controls :].tocoo()
        self.fixed_entries, self.fixed_sides = limits.data, sparse.vstack([self.lower, self.upper])
        self.columns_of, rows, places = [], [], [(limits.row, limits.col)]
        first_column, first_row = self.size + n, limits.shape[0]
        for stage, given in zip(
            self.parts, (np.hstack([states[:-1], actions]), states[-1:]), strict=True
        ):
            own = _numbered(first_column, stage.n_steps, stage.size - stage.n_given)
            self.columns_of.append(np.hstack([given, own]))
            rows.append(_numbered(first_row, stage.n_steps, stage.n_rows))
            places.append((rows[-1][:, stage.pattern[0]], self.columns_of[-1][:, stage.pattern[1]]))
            first_column, first_row = first_column + own.size, first_row + rows[-1].size
        self.height, self.dynamics_rows = first_row, rows[0][:, -n:]
        self.places = _joined([*places, (self.dynamics_rows, states[1:])])
        pairs = list(zip(self.parts, self.columns_of, strict=True))
        self.hessian_places = _joined(
            [[c[:, side] for side in s.hessian_pattern] for s, c in pairs]
        )
        self._place_atoms(rows)
        self._place_limits(rows)
        self._find_open_atoms()

    def at(self, p: np.ndarray, give: float) -> tuple[Instance, np.ndarray]:
        """The program with continuous atoms, and the range of each atom's argument.

        Bounds are derived as if the limits could be passed by `give` scales.
        """
        system, n_controls = self.system, self.n_controls
        x, preview, _ = self.layout.split(p[: self.layout.size])
        ahead = np.vstack([preview[1:], preview[-1:]])
        margin = np.where(self.held[1:, : len(x)], give * system.scales.state, HUGE)
        box = np.hstack([system.lower(ahead) - margin, system.upper(ahead) + margin]).clip(
            -HUGE, HUGE
        )
        gives = [np.where(held, give, HUGE) for held in self.is_held]
        steps = self.parts[0](np.tile(x, 2), preview, gives[0], box)
        numbers = steps, self.parts[1](steps.next_range[-1], ahead[-1:], gives[1])

        def flat(name: str) -> np.ndarray:
            return np.concatenate([getattr(part, name).ravel() for part in numbers])

        shape = (self.width, self.width)
        hessian = sparse.csr_array((flat("curvatures"), self.hessian_places), shape)
        columns = np.concatenate([each.ravel() for each in self.columns_of])
        gradient = np.bincount(columns, flat("gradient"), self.width)
        gradient[: self.size] += self.switching_slopes
        lower, upper = (self.fixed_sides @ p).reshape(2, -1)
        low, high = np.full(self.width, -np.inf), np.full(self.width, np.inf)
        low[columns], high[columns] = flat("lower"), flat("upper")
        far = (np.abs([low, high]) > MAX_BOUND) & (low < high)
        low[far[0]], high[far[1]] = -np.inf, np.inf
        low[:n_controls], high[:n_controls] = lower[:n_controls], upper[:n_controls]

        entries = np.concatenate(
            [self.fixed_entries, flat("entries"), -np.ones(steps.next_range.size // 2)]
        )
        upper = np.concatenate([upper[n_controls:], -flat("offsets")])
        lower = np.pad(
            lower[n_controls:], (0, len(upper) + n_controls - len(lower)), constant_values=-np.inf
        )
        lower[self.dynamics_rows] = upper[self.dynamics_rows]
        upper[self.waived_rows] = np.inf
        matrix = sparse.csr_array((entries, self.places), (self.height, self.width))
        for part in (hessian, matrix):
            part.eliminate_zeros()
        constant = flat("constant").sum() + self.switching_offset @ p
        integrality = np.pad(self.binary, (0, self.width - n_controls))
        ranges = np.hstack(
            [np.stack(np.hsplit(part.arguments, 2)).reshape(2, -1) for part in numbers]
        )
        problem = Instance(hessian, gradient, (low, high), matrix, (lower, upper), integrality)
        return problem._replace(constant=float(constant)), ranges

    def is_convex_at(self, p: np.ndarray) -> bool:
        """Whether the cost is convex under these signals. A price may turn negative."""
        if not self.is_curved_by_signals:
            return True
        preview = np.unique(self.layout.split(p[: self.layout.size])[1], axis=0)
        return all(is_convex(self.parts[0].hessian(signals).full()) for signals in preview)

    def require_bounds(self, needed: np.ndarray) -> None:
        """Raise an error if a `needed` atom has no bound at an ordinary observation."""
        for atom in np.flatnonzero(needed & self.is_open):
            raise ValueError(
                f"Exact MPC needs finite bounds on what enters each {TERMS[self.atoms.kind[atom]]} "
                f"in {self.atoms.formula[atom]}, and one has none. Give input_bounds and "
                "state_bounds for the inputs and states in it, no wider than they really get."
            )

    def _place_atoms(self, rows: list[np.ndarray]) -> None:
        placed, origin = [], 0
        for stage, own_rows, columns in zip(self.parts, rows, self.columns_of, strict=True):
            placed += [
                (
                    atom.kind,
                    atom.formula,
                    step_rows[atom.row],
                    step_columns[atom.key],
                    origin + index,
                )
                for step_rows, step_columns in zip(own_rows, columns, strict=True)
                for index, atom in enumerate(stage.atoms)
            ]
            origin += len(stage.atoms)
        fields = [*zip(*placed, strict=True)] or [()] * 5
        self.atoms = Placed(*map(np.array, fields, (str, str, int, int, int)))
        self.is_curved_by_signals = self.parts[0].hessian.sparsity_jac(0, 0).nnz() > 0
        costs = self.switching.toarray()[0]
        self.switching_slopes, self.switching_offset = costs[: self.size], costs[self.size :]

    def _place_limits(self, rows: list[np.ndarray]) -> None:
        n, places = self.system.n_states, _numbered(0, *self.held.shape)
        soft_rows, soft_limits = [np.arange(len(self.elastic_limits))], [self.elastic_limits]
        self.is_held, waived = [], []
        for stage, own_rows, steps in zip(self.parts, rows, (np.s_[:-1], np.s_[-1:]), strict=True):
            held = self.held[steps, n + stage.constraints]
            own_rows = own_rows[:, stage.n_atom_rows :][:, : held.shape[1]]
            self.is_held.append(held)
            soft_rows.append(own_rows[held])
            waived.append(own_rows[~held])
            soft_limits.append(places[steps, n + stage.constraints][held])
        self.soft_rows, self.soft_limits = np.concatenate(soft_rows), np.concatenate(soft_limits)
        self.waived_rows = np.concatenate(waived)

    def _find_open_atoms(self) -> None:
        """Refuse at once an atom without a bound that is sure to need its big-M."""
        system, stage = self.system, self.parts[0]
        signals = np.tile(np.nan_to_num(system.signal_ranges.mean(1), nan=1.0), (self.horizon, 1))
        row = self.layout.join(system.scales.state_center, signals, system.actions.initial_memory())
        self.is_open = np.abs(self.at(self.parameters(row), 0.0)[1]).max(0) > MAX_BOUND
        certain = [
            index
            for index, atom in enumerate(stage.atoms)
            if index < stage.n_moving or stage.rewarded[atom.key]
        ]
        self.require_bounds((self.atoms.kind != "hinge") | np.isin(self.atoms.origin, certain))


def _numbered(first: int, n_steps: int, count: int) -> np.ndarray:
    return first + np.arange(n_steps * count).reshape(n_steps, count)


def _joined(places: list) -> tuple[np.ndarray, ...]:
    return tuple(np.concatenate([np.ravel(pair[side]) for pair in places]) for side in (0, 1))
