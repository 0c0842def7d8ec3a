"""A piecewise-linear plant's MILP or MIQP over a horizon."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ltof_gym.control.mpc.piecewise.atoms import NotPiecewiseLinear
from ltof_gym.control.mpc.piecewise.forms import HUGE
from ltof_gym.control.mpc.piecewise.stage import Numbers, Stage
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
        code = self.encoding
        self.stages = Stage(system, code, horizon, False), Stage(system, code, 1, True)
        usual = np.nan_to_num(system.signal_ranges.mean(1), nan=1.0)
        if not all(is_convex(stage.hessian(usual).full()) for stage in self.stages):
            raise NotPiecewiseLinear("cost is not convex in its products")
        self.is_curved_by_signals = self.stages[0].hessian.sparsity_jac(0, 0).nnz() > 0
        self.switching_slopes, self.switching_offset = np.split(
            self.switching.toarray()[0], [self.size]
        )
        rows = self._place_stages()
        self._place_atoms(rows)
        self._place_limits(rows)
        self._find_open_atoms(usual)

    def at(self, p: np.ndarray, give: float) -> tuple[Instance, np.ndarray]:
        """The program with continuous atoms, and the range of each atom's argument.

        Bounds are derived as if the limits could be passed by `give` scales.
        """
        n, width, stages = self.n_controls, self.width, self._numbers(p, give)
        flat = Numbers(*(np.append(*pair) for pair in zip(*stages, strict=True)))
        columns = np.append(*self.columns_of)
        gradient = np.bincount(columns, flat.gradient, width)
        gradient[: self.size] += self.switching_slopes
        own_sides = np.array([self.lower @ p, self.upper @ p])

        box = np.outer([-1, 1], np.full(width, np.inf))
        box[:, columns] = flat.lower, flat.upper
        box = np.where((np.abs(box) > MAX_BOUND) & (box[0] < box[1]), [[-np.inf], [np.inf]], box)
        box[:, :n] = own_sides[:, :n]
        sides = np.hstack([own_sides[:, n:], [np.full(len(flat.offsets), -np.inf), -flat.offsets]])
        sides[0, self.dynamics_rows] = sides[1, self.dynamics_rows]
        sides[1, self.waived_rows] = np.inf

        hessian = sparse.csr_array((flat.curvatures, self.hessian_places), (width, width))
        entries = np.append(self.fixed_entries, flat.entries)
        matrix = sparse.csr_array((entries, self.places), (sides.shape[1], width))
        for part in (hessian, matrix):
            part.eliminate_zeros()
        whole = np.pad(self.binary, (0, width - n))
        constant = float(flat.constant.sum() + self.switching_offset @ p)
        problem = Instance(
            hessian, gradient, (box[0], box[1]), matrix, (sides[0], sides[1]), whole, None, constant
        )
        ranges = [np.reshape(np.hsplit(stage.arguments, 2), (2, -1)) for stage in stages]
        return problem, np.hstack(ranges)

    def is_convex_at(self, p: np.ndarray) -> bool:
        """Whether the cost is convex under these signals. A price may turn negative."""
        if not self.is_curved_by_signals:
            return True
        preview = np.unique(self.layout.split(p[: self.layout.size])[1], axis=0)
        return all(is_convex(self.stages[0].hessian(signals).full()) for signals in preview)

    def require_bounds(self, needed: np.ndarray) -> None:
        """Raise an error if a `needed` atom has no bound at an ordinary observation."""
        for atom in np.flatnonzero(needed & self.is_open):
            raise ValueError(
                f"Exact MPC needs finite bounds on what enters each {TERMS[self.atoms.kind[atom]]} "
                f"in {self.atoms.formula[atom]}, and one has none. Give input_bounds and "
                "state_bounds for the inputs and states in it, no wider than they really get."
            )

    def _numbers(self, p: np.ndarray, give: float) -> tuple[Numbers, Numbers]:
        system, (x, preview, _) = self.system, self.layout.split(p[: self.layout.size])
        ahead = np.vstack([preview[1:], preview[-1:]])
        margin = np.where(self.held[1:, : len(x)], give * system.scales.state, HUGE)
        box = np.hstack([system.lower(ahead) - margin, system.upper(ahead) + margin])
        gives = [np.where(held, give, HUGE) for held in self.is_held]
        steps = self.stages[0](np.tile(x, 2), preview, gives[0], box.clip(-HUGE, HUGE))
        return steps, self.stages[1](steps.next_range[-1], ahead[-1:], gives[1])

    def _place_stages(self) -> list[np.ndarray]:
        """Number each stage's columns and nonzeros at each step, and return its rows."""
        n, limits = self.system.n_states, self.matrix[self.n_controls :].tocoo()
        states = np.roll(self.n_controls + _numbered(0, self.horizon + 1, n), 1, axis=0)
        given = np.hstack([states[:-1], self.step_columns[:, : self.encoding.size]]), states[-1:]
        self.width, height, self.columns_of = self.size + n, limits.shape[0], []
        rows, places, curved = [], [], []
        for stage, shared in zip(self.stages, given, strict=True):
            own = _numbered(self.width, stage.n_steps, stage.size - stage.n_given)
            require_size(self.width + own.size)
            self.columns_of.append(columns := np.hstack([shared, own]))
            rows.append(_numbered(height, stage.n_steps, stage.n_rows))
            places.append((rows[-1][:, stage.pattern[0]], columns[:, stage.pattern[1]]))
            curved.append([columns[:, side] for side in stage.hessian_pattern])
            self.width, height = self.width + own.size, height + rows[-1].size
        self.dynamics_rows = rows[0][:, -n:]
        self.fixed_entries = np.append(limits.data, -np.ones(self.dynamics_rows.size))
        self.places = _joined([(limits.row, limits.col), (self.dynamics_rows, states[1:]), *places])
        self.hessian_places = _joined(curved)
        return rows

    def _place_atoms(self, rows: list[np.ndarray]) -> None:
        placed, first = [], 0
        for stage, own_rows, columns in zip(self.stages, rows, self.columns_of, strict=True):
            for row, column in zip(own_rows, columns, strict=True):
                for origin, atom in enumerate(stage.atoms, first):
                    placed.append(
                        (atom.kind, atom.formula, row[atom.row], column[atom.key], origin)
                    )
            first += len(stage.atoms)
        fields = [*zip(*placed, strict=True)] or [()] * len(Placed._fields)
        self.atoms = Placed(*map(np.array, fields, (str, str, int, int, int), strict=True))

    def _place_limits(self, rows: list[np.ndarray]) -> None:
        n, places = self.system.n_states, _numbered(0, *self.held.shape)
        soft_rows, soft_limits = [np.arange(len(self.elastic_limits))], [self.elastic_limits]
        self.is_held, waived = [], []
        for stage, own_rows, steps in zip(self.stages, rows, (np.s_[:-1], np.s_[-1:]), strict=True):
            held = self.held[steps, n + stage.constraints]
            own_rows = own_rows[:, stage.n_atom_rows :][:, : held.shape[1]]
            self.is_held.append(held)
            soft_rows.append(own_rows[held])
            waived.append(own_rows[~held])
            soft_limits.append(places[steps, n + stage.constraints][held])
        self.soft_rows, self.soft_limits = np.concatenate(soft_rows), np.concatenate(soft_limits)
        self.waived_rows = np.concatenate(waived)

    def _find_open_atoms(self, usual: np.ndarray) -> None:
        """Refuse at once an atom without a bound that is sure to need its big-M."""
        system, stage = self.system, self.stages[0]
        signals = np.tile(usual, (self.horizon, 1))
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
