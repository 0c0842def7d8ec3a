"""The best recourse to a first-stage decision, its cost, and the gradient of that cost."""

from functools import cached_property
from typing import Any

import numpy as np

from ltof_gym import ops
from ltof_gym._core.specification import Specification
from ltof_gym.problems.cvxpy_model.factoring import is_semidefinite
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.tape import Form, Tape, reads, selection
from ltof_gym.problems.reductions.elastic import Elastic
from ltof_gym.problems.reductions.lifting import Lifting
from ltof_gym.problems.second_stage.program import Coefficients, StageProgram
from ltof_gym.problems.second_stage.solver import Optimum, ProgramSolver
from ltof_gym.structure import as_operator

#: A constraint that holds no unknown parameter, such as a capacity, is missed only as a last
#: resort: in the choice of which to miss, it weighs this many times as much.
CERTAIN_WEIGHT = 100.0


class SecondStage(Specification):
    """The optimization over all variables of `model` but those at the positions `first`.

    It holds each constraint that reads recourse or an unknown parameter. Each has a slack
    variable, so that a decision which leaves no feasible point still has a cost.

    Raises
    ------
    ValueError
        If it is neither a linear nor a convex quadratic program; the text says why.
    """

    def __init__(self, model: Model, first: np.ndarray, n_unknown: int, convex: bool) -> None:
        self.arguments = {"model": model, "first": first, "n_unknown": n_unknown, "convex": convex}
        self.model, self.first, self.n_unknown, self.convex = model, first, n_unknown, convex
        self.recourse = np.setdiff1d(np.arange(model.tape.n_variables), first)

    @cached_property
    def _elastic(self) -> Elastic:
        tape = self.model.tape
        rows = tape.stack(self.model.ordered())
        later = reads(rows, tape.depending_on(1 + self.recourse)) > 0
        uncertain = reads(rows, tape.following(self.n_unknown)) > 0
        return Elastic(np.select([uncertain, later], [1.0, CERTAIN_WEIGHT], np.inf))

    @cached_property
    def program(self) -> StageProgram:
        """The matrices, with maxima lifted and with the slack variables."""
        if self.model.integrality[self.recourse].any():
            raise ValueError("some are integers")
        model, lifting = self._elastic.reduce(self.model), Lifting(self.recourse)
        if lifting.accepts(model) and not self.convex:
            raise ValueError("they pass through a maximum in a model that is not DCP")
        model = lifting.reduce(model)
        later = np.setdiff1d(np.arange(model.tape.n_variables), self.first)
        program = StageProgram(model, later, late_terms(model.tape, later, self.n_unknown))
        if program.pairs.size and not self.convex:
            x, params = np.ones((1, len(model.lower))), np.ones((1, model.tape.n_parameters))
            entries, shape = program.coefficients(x, params).quadratic[0], (len(program.lower),) * 2
            half = Form((entries, tuple(program.pairs)), shape=shape)
            if not is_semidefinite(half + half.T):
                raise ValueError("their cost is not convex")
        return program

    @cached_property
    def solver(self) -> ProgramSolver:
        """The solver of `program`."""
        return ProgramSolver(self.program)

    @cached_property
    def _places(self) -> tuple[Form, np.ndarray, np.ndarray, np.ndarray]:
        """The map from a first stage to the program's ``x``; where in ``y`` the recourse lies,
        and the slacks; and the constraint that each slack relaxes."""
        relaxed, variables = self._elastic.relaxed_rows(self.model), self.program.variables
        in_y, n = np.argsort(variables), len(self.recourse)
        spread = Form(selection(self.first, len(self.first) + len(variables)).T)
        return spread, in_y[:n], in_y[n : n + len(relaxed)], relaxed

    def complete(self, x: np.ndarray, params: np.ndarray, price: float | None) -> np.ndarray:
        """Whole decisions: `x` with its best recourse.

        Where no recourse is feasible, it is the best one at this `price` of a unit of violation.
        Without a price, it misses the constraints as little as possible.
        """
        whole = np.full((len(x), len(self.model.lower)), np.nan)
        left = np.flatnonzero(np.isfinite(x).all(1))
        whole[:, self.first], places = x, np.ix_(left, self.recourse)
        x, params = x[left], params[left]
        y, _, solved = self.solver.attempt(self._data(x, params), self._closed, len(x))
        if not solved.all():
            y[~solved] = self._least_violation(x[~solved], params[~solved], price).y
        domain = self.model.lower[self.recourse], self.model.upper[self.recourse]
        whole[places] = np.clip(y[:, self._places[1]], *domain)
        return whole

    def costs(self, x: ops.Array, params: ops.Array, prices: np.ndarray | None) -> ops.Array:
        """The optimal cost of each block, of shape (rows, blocks). Tensors are differentiable.

        `prices` has an entry for each constraint of the model. Without them, a row that has no
        feasible recourse costs infinity.

        By the envelope theorem, the gradient is that of the Lagrangian at the optimum.
        """
        program, live = self.program, self._data(x, params)
        data = Coefficients(*map(_as_numbers, live))
        if prices is None:
            y, multipliers, solved = self.solver.solve(data, self._closed, len(x))
        else:
            data = self._priced(data, prices[self._places[3]])
            y, multipliers, solved = self._solved(data, program.upper[None], len(x), True)
        pairs = y[:, program.pairs[0]] * y[:, program.pairs[1]]
        slopes = [np.ones((1, 1)), y, pairs]
        totals = zip(self._totals, data, slopes, strict=False)
        costs = sum(ops.matvec(total, values * slope) for total, values, slope in totals)
        costs = ops.like(np.where(solved[:, None], costs, np.inf), x)
        if ops.is_tensor(x):
            moves = ops.is_tensor(live.matrix)
            slopes += [moves and multipliers[:, program.rows] * y[:, program.columns], multipliers]
            for total, values, slope in zip(self._totals, live, slopes, strict=True):
                if ops.is_tensor(values) and values.requires_grad:
                    costs = costs + ops.matvec(
                        total, (values - values.detach()) * ops.like(slope, x)
                    )
        return costs

    @cached_property
    def _totals(self) -> list[Any]:
        """The matrices that sum each kind of coefficient by block."""
        count = self.program.n_blocks
        return [as_operator(selection(blocks, count).T) for blocks in self.program.blocks]

    @cached_property
    def _closed(self) -> np.ndarray:
        """The upper bounds of ``y`` that allow no slack."""
        upper = self.program.upper[None].copy()
        upper[:, self._places[2]] = 0.0
        return upper

    def _data(self, x: ops.Array, params: ops.Array) -> Coefficients:
        return self.program.coefficients(ops.matvec(self._places[0], x), params)

    def _priced(self, data: Coefficients, prices: np.ndarray | float) -> Coefficients:
        linear = data.linear.copy()
        linear[:, self._places[2]] *= prices
        return data._replace(linear=linear)

    def _least_violation(self, x: np.ndarray, params: np.ndarray, price: float | None) -> Optimum:
        data, upper, slacks = self._data(x, params), self.program.upper[None], self._places[2]
        if price is not None:
            return self._solved(self._priced(data, price), upper, len(x))
        units = self.solver.scales(data.matrix)[1]
        linear = np.zeros(units.shape)
        linear[:, slacks] = data.linear[0, slacks] / units[:, slacks]
        violation = data._replace(linear=linear, quadratic=0 * data.quadratic[:1])
        needed = self._solved(violation, upper, len(x)).y[:, slacks]
        upper = np.repeat(upper, len(x), 0)
        upper[:, slacks] = needed * (1 + 1e-8)
        return self._solved(self._priced(data, 0.0), upper, len(x))

    def _solved(
        self, data: Coefficients, upper: np.ndarray, cases: int, jointly: bool = False
    ) -> Optimum:
        optimum = self.solver.solve(data, upper, cases, jointly=jointly)
        if not optimum.solved.all():
            raise ValueError(
                "The second stage has no optimum for some decision and outcome. Check that no "
                "recourse variable can gain without limit, even at the price of a violation."
            )
        return optimum


def late_terms(tape: Tape, recourse: np.ndarray, n_unknown: int) -> np.ndarray:
    """The columns that count as second-stage cost: those that read `recourse`, and those of the
    first stage whose mean is not their value at the mean parameters."""
    uneven = tape.degrees(n_unknown)[0] > 1
    return tape.depending_on(1 + recourse) | uneven


def _as_numbers(values: ops.Array) -> np.ndarray:
    return values.detach().cpu().double().numpy() if ops.is_tensor(values) else values
