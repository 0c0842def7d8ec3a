"""Solving a second stage for many cases, with the multipliers that give its gradient."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ltof_gym.problems.second_stage.program import Coefficients, StageProgram
from ltof_gym.problems.second_stage.simplex import BlockPattern, geometric_scales, solve_blocks
from ltof_gym.solvers.checked import solve_checked
from ltof_gym.solvers.instance import Instance
from ltof_gym.structure import as_sparse

#: Past this many entries in a block's tableau, HiGHS is faster than the dense simplex method.
MAX_TABLEAU = 100_000
#: Cases are joined up to this many variables, so that they share the cost of a call.
JOINT_VARIABLES = 4_000
#: Joint cases start from the last one's basis, this many in turn before rounding builds up.
JOINT_RUN = 64


class Optimum(NamedTuple):
    """Each case's best ``y``, the multipliers of its constraints, and whether it has them."""

    y: np.ndarray
    multipliers: np.ndarray
    solved: np.ndarray


class ProgramSolver:
    """Small linear blocks go to the compiled simplex method, and all else to a general solver."""

    def __init__(self, program: StageProgram) -> None:
        self.program, blocks = program, program.blocks
        edges = np.arange(program.n_blocks + 1)
        kinds = blocks.offset, blocks.linear, blocks.matrix
        starts = np.column_stack([np.searchsorted(kind, edges) for kind in kinds])
        self.pattern = BlockPattern(program.rows, program.columns, program.is_equality, starts)
        m, n = np.diff(starts[:, 0]), np.diff(starts[:, 1])
        self.is_compiled = not program.pairs.size and (m * n).max() <= MAX_TABLEAU
        #: Roughly the microseconds that one case takes, counted from its sizes alone.
        self.work = 1 + (m * m * n).sum() / 1_000 if self.is_compiled else 8.0 * (m + n).sum()

    def attempt(self, data: Coefficients, upper: np.ndarray, cases: int, run: int = 1) -> Optimum:
        """The fastest solver's answers. A case that it leaves unsolved is probably infeasible."""
        if not self.is_compiled:
            return self._by_general_solver(data, upper, np.arange(cases))
        program = self.program
        rows, columns = self.scales(data.matrix)
        arrays = (
            data.matrix * rows[:, program.rows] * columns[:, program.columns],
            data.linear * columns,
            np.broadcast_to(-data.offset * rows, (cases, rows.shape[1])).copy(),
            program.lower / columns,
            upper / columns,
        )
        run = run if len(data.matrix) == len(data.linear) == 1 else 1
        y, multipliers, solved = solve_blocks(self.pattern, run, *map(np.ascontiguousarray, arrays))
        return Optimum(y * columns, multipliers * rows, solved)

    def solve(
        self, data: Coefficients, upper: np.ndarray, cases: int, *, jointly: bool = False
    ) -> Optimum:
        """`attempt`, with a general solver's verdict on each case that it leaves.

        Solving `jointly` is faster, but lets other cases change the last digits.
        """
        together = max(1, JOINT_VARIABLES // len(self.program.lower)) if jointly else 1
        if self.is_compiled:
            optimum = self.attempt(data, upper, cases, JOINT_RUN if jointly else 1)
        else:
            optimum = self._by_general_solver(data, upper, np.arange(cases), together)
        if (self.is_compiled or together > 1) and len(left := np.flatnonzero(~optimum.solved)):
            for whole, part in zip(
                optimum, self._by_general_solver(data, upper, left), strict=True
            ):
                whole[left] = part
        return optimum

    def scales(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Factors for the rows and the columns that bring the entries' geometric means near 1."""
        entries = np.ascontiguousarray(entries)
        return geometric_scales(self.pattern, entries, len(self.program.lower))

    def _by_general_solver(
        self, data: Coefficients, upper: np.ndarray, cases: np.ndarray, together: int = 1
    ) -> Optimum:
        """The optima of `cases`, of which `together` at a time are one block-diagonal program."""
        shape = len(self.program.lower), len(self.program.is_equality)
        y, multipliers = (np.zeros((len(cases), width)) for width in shape)
        solved = np.zeros(len(cases), bool)
        for start in range(0, len(cases), together):
            part = slice(start, start + together)
            answer = solve_checked(self._instance(data, upper, cases[part]))
            if answer.status == "optimal":
                assert answer.x is not None and answer.duals is not None
                y[part], solved[part] = answer.x.reshape(-1, shape[0]), True
                multipliers[part] = -answer.duals.reshape(len(cases[part]), -1)
        return Optimum(y, multipliers, solved)

    def _instance(self, data: Coefficients, upper: np.ndarray, cases: np.ndarray) -> Instance:
        program, copies = self.program, np.arange(len(cases))[:, None]
        _, linear, quadratic, entries, offset, upper = (
            part[cases % len(part)].ravel() for part in (*data, upper)
        )
        m, n = len(program.is_equality), len(program.lower)
        places = (program.rows + m * copies).ravel(), (program.columns + n * copies).ravel()
        pairs = tuple((index + n * copies).ravel() for index in program.pairs)
        half = sparse.csr_array((quadratic, pairs), shape=(len(linear),) * 2)
        return Instance(
            as_sparse(half + half.T),
            linear,
            (np.tile(program.lower, len(cases)), upper),
            as_sparse(sparse.coo_array((entries, places), shape=(len(offset), len(linear)))),
            (np.where(np.tile(program.is_equality, len(cases)), -offset, -np.inf), -offset),
            np.zeros(len(linear), bool),
        )
