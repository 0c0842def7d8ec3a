"""The integer first stage of least mean cost over scenarios, by Benders decomposition.

This is the multicut L-shaped method of Van Slyke and Wets, and of Birge and Louveaux. The mean
recourse cost of each group ``g`` is convex in the first stage, so its value and its gradient at a
point ``p`` give the cut ``theta[g] >= value[g] + gradient[g] @ (x - p)``. The master problem
minimizes the first stage's own cost plus ``sum(theta)``, and its answer is the next point.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from estimators.feasibility.decomposition.master import Master
from ltof_gym._core.specification import Specification
from ltof_gym.problems.reductions.lifting import Lifting
from ltof_gym.problems.second_stage.program import StageProgram
from ltof_gym.problems.translated.solved_recourse import SolvedFirstStage
from ltof_gym.structure import fits_dense

MAX_ITERATIONS = 60
#: A step goes at most this many times as far from zero as the best point, or a typical one, lies.
REACH = 4.0


def own_program(problem: SolvedFirstStage) -> StageProgram | None:
    """The first stage's own cost and constraints as matrices, if a master can hold them."""
    if not problem.own.convex:
        return None
    model = Lifting().reduce(problem.own.model)
    try:
        program = StageProgram(model, np.arange(n := len(model.lower)))
    except ValueError:
        return None
    return program if fits_dense(len(program.is_equality) + n, n) else None


@dataclass(eq=False)
class LShaped(Specification):
    """The parts of the method that all rows share.

    Attributes
    ----------
    problem : SolvedFirstStage
    sizes : ndarray of shape (n_variables,)
        Each variable's typical size.
    shocks : ndarray of shape (scenarios, n_unknown)
        A scenario is a forecast's mean plus its spread times one of these.
    support : ndarray of shape (2, n_unknown)
        The range that scenarios are held to.
    """

    problem: SolvedFirstStage
    sizes: np.ndarray
    shocks: np.ndarray
    support: np.ndarray

    @cached_property
    def own(self) -> StageProgram:
        """The first stage's own cost and constraints."""
        program = own_program(self.problem)
        assert program is not None
        return program

    @cached_property
    def groups(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the second stage's blocks, and of the first stage's variables, in each group.

        Blocks that read a common variable form a group, so one gradient serves every group.
        """
        second = self.problem.second
        read = second.program.variables_read()[:, second.first]
        labels = connected_components(sparse.block_array([[None, read], [read.T, None]]))[1]
        blocks, variables = np.split(labels, [read.shape[0]])
        present = np.unique(blocks)[:, None]
        return blocks == present, variables == present

    def master(self, mean: np.ndarray) -> tuple[Master, np.ndarray]:
        """The master problem without cuts for these parameters, and its bounds."""
        own, n, count = self.own, self.problem.n_variables, len(self.groups[0])
        order, width = own.variables, len(own.variables) + count
        data = own.coefficients(np.zeros((1, len(order))), mean[None])
        costs, matrix = np.ones(width), np.zeros((len(own.is_equality), width))
        costs[order], matrix[own.rows, order[own.columns]] = data.linear[0], data.matrix[0]
        hessian = None
        if own.pairs.size:
            hessian = np.zeros((width, width))
            hessian[tuple(order[own.pairs])] = data.quadratic[0]
            hessian += hessian.T
        sides = np.array([np.where(own.is_equality, -data.offset[0], -np.inf), -data.offset[0]])
        box = np.repeat([[-np.inf], [np.inf]], width, 1)
        box[:, order] = own.lower, own.upper
        integer, sizes = (np.pad(a, (0, width - n)) for a in (self.problem.integrality, self.sizes))
        return Master(costs, hessian, matrix, sides, integer, sizes), box


class Decomposition:
    """One row's search. Its `forecast` holds the unknown parameters' spreads, then all means."""

    def __init__(self, method: LShaped, forecast: np.ndarray) -> None:
        spread, mean = np.split(forecast, [method.problem.n_unknown])
        scenarios = np.repeat(mean[None], len(method.shocks), 0)
        unknown = scenarios[:, : len(spread)]
        unknown[:] = np.clip(unknown + spread * method.shocks, *method.support)
        self.method, self.scenarios = method, torch.tensor(scenarios)
        self.master, self.box = method.master(scenarios.mean(0))
        #: For each group, the recourse cost at each point of its variables that has been cut.
        self.values: list[dict[bytes, float]] = [{} for _ in method.groups[0]]
        self.best, self.cost = np.full(method.problem.n_variables, np.nan), np.inf

    def improve(self, points: np.ndarray, gap: float, *, within: bool, exact: bool = False) -> None:
        """Cut at `points`, then search until the cost is within a relative `gap` of its bound.

        If `within`, each integer stays in the range that it takes among the points. If
        `exact`, a general solver takes each master problem.
        """
        problem, box = self.method.problem, self.box.copy()
        n, integers = problem.n_variables, np.flatnonzero(problem.integrality)
        if within:
            box[:, integers] = points.min(0)[integers], points.max(0)[integers]
        self._cut(points)
        start = points[0] if np.isnan(self.best[0]) else self.best
        for _ in range(MAX_ITERATIONS):
            reach, near = REACH * np.maximum(self.method.sizes, np.abs(start)), box.copy()
            near[:, :n] = np.clip([-reach, reach], *box[:, :n])
            level = self.cost if self.cost < np.inf else self._recourse(points[0]).sum()
            # Half of the gap is the master's own, and half is left between cuts and true cost.
            guess, slack = np.pad(start, (0, box.shape[1] - n)), gap * abs(level) / 2
            z = self.master.solve(near, guess, slack, exact)
            if z is None and (z := self.master.solve(box, guess, slack, exact)) is None:
                return
            if (bound := self.master.cost(z)) >= self.cost - slack:
                return
            self._cut(z[None, :n])
            z[-len(self.values) :] = self._recourse(z[:n])
            if (cost := self.master.cost(z)) < self.cost:
                self.best, self.cost, start = z[:n], cost, z[:n]
            if self.cost <= bound + slack:
                return

    def _recourse(self, x: np.ndarray) -> np.ndarray:
        members = zip(self.values, self.method.groups[1], strict=True)
        return np.array([values[(x[own] + 0.0).tobytes()] for values, own in members])

    def _cut(self, points: np.ndarray) -> None:
        """Add a cut wherever a group meets a new point of its own variables."""
        (blocks, members), problem = self.method.groups, self.method.problem
        # Groups share no variable, so each trial point can hold a new point of every group.
        trials, new = np.repeat(points[:1], len(points), 0), []
        for group, (values, own) in enumerate(zip(self.values, members, strict=True)):
            unseen = {key: p for p in points[:, own] + 0.0 if (key := p.tobytes()) not in values}
            for trial, (key, point) in enumerate(unseen.items()):
                trials[trial, own] = point
                new.append((trial, group, key))
        if not new:
            return
        trial_of, group_of, keys = map(list, zip(*new, strict=True))
        trials, count = trials[: max(trial_of) + 1], len(self.scenarios)
        with torch.enable_grad():
            x = torch.tensor(trials, requires_grad=True)
            cases = x.repeat_interleave(count, 0), self.scenarios.repeat(len(x), 1)
            costs = problem.second.costs(*cases, problem.prices).reshape(len(x), count, -1).mean(1)
            slopes = torch.autograd.grad(costs.sum() + 0 * x.sum(), x)[0].numpy()
        heights = (costs.detach().numpy() @ blocks.T)[trial_of, group_of]
        for group, key, height in zip(group_of, keys, heights, strict=True):
            self.values[group][key] = height
        master, slopes = self.master, slopes[trial_of] * members[group_of]
        rows = np.zeros((len(new), len(master.costs)))
        rows[:, : slopes.shape[1]] = slopes
        rows[np.arange(len(new)), np.array(group_of) - len(blocks)] = -1.0
        sides = np.full(len(new), -np.inf), (slopes * trials[trial_of]).sum(1) - heights
        self.master = master._replace(
            matrix=np.vstack([master.matrix, rows]), sides=np.hstack([master.sides, sides])
        )
