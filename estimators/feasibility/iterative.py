"""Restoring smooth nonlinear constraints by Gauss-Newton steps."""

import numpy as np
import torch
from torch import Tensor, nn

from estimators.feasibility.base import Feasibility, Layer
from estimators.feasibility.polytope import PolytopeLayer
from estimators.runtime.runner import Runner, in_chunks
from estimators.task.derivatives import row_jacobian
from estimators.task.task import Task
from ltof_gym.solvers.external import daqp
from ltof_gym.structure import row_lengths

#: Tracing takes a backward pass for each constraint, which stops paying at about this many.
MAX_TRACED = 48


class Iterative(Feasibility):
    """Project onto the linear constraints, then repeatedly onto all of them, linearized.

    Each row stops as soon as it is feasible. One that never is goes to IPOPT.

    Parameters
    ----------
    max_iter : int, default=20
    """

    def __init__(self, max_iter: int = 20) -> None:
        self.max_iter = max_iter

    def build(self, task: Task) -> Layer:
        return IterativeLayer(task, self.max_iter)


class ConstraintLinearization(nn.Module):
    """Maps rows ``[x, params]`` to ``[value, gradient]`` of each constraint that applies."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.problem = problem = task.problem
        inequalities, equalities = task.restorable
        linear = np.concatenate(
            [
                np.arange(len(inequalities)) < len(problem.linear_inequalities),
                np.arange(len(equalities)) < len(problem.linear_equalities),
            ]
        )
        applies = np.concatenate(task.restorable)
        self.linear = np.flatnonzero(applies & linear).tolist()
        self.curved = np.flatnonzero(applies & ~linear).tolist()
        self.is_equality = np.array(self.linear + self.curved) >= len(inequalities)
        rows = task.region.inequalities, task.region.equalities
        self.matrix = np.vstack([part.dense_matrix for part in rows])

    def forward(self, rows: Tensor) -> Tensor:
        n = self.problem.n_variables
        with torch.enable_grad():
            x = rows[:, :n].detach().requires_grad_()
            values = torch.cat(self.problem.evaluate(x, rows[:, n:])[1:], 1)
            jacobian = row_jacobian(values[:, self.curved], x)
        return torch.cat([values.detach()[:, self.linear + self.curved], jacobian.flatten(1)], 1)


class IterativeLayer(PolytopeLayer):
    def __init__(self, task: Task, max_iter: int) -> None:
        super().__init__(task)
        self.max_iter, self.scale = max_iter, task.units.scale
        self.linearization = ConstraintLinearization(task)
        width = task.problem.n_variables + task.problem.n_parameters
        self.runner = Runner(self.linearization, width)

    def repair(self, x: np.ndarray, params: np.ndarray | None) -> np.ndarray:
        if params is None:
            params = np.repeat(self.placeholder, len(x), axis=0)
        size = max(1, 2**21 // (x.shape[1] * max(1, len(self.linearization.curved))))
        return in_chunks(self._iterate, np.hstack([x, params]), size)

    def _iterate(self, rows: np.ndarray) -> np.ndarray:
        problem, form = self.problem, self.linearization
        x, count = rows[:, : problem.n_variables], len(form.is_equality)
        open_rows = np.arange(len(rows))
        for _ in range(self.max_iter):
            if not len(open_rows):
                break
            if len(form.curved) <= MAX_TRACED:
                outputs = self.runner(rows[open_rows])
            else:
                outputs = form(torch.tensor(rows[open_rows])).numpy()
            values = outputs[:, :count]
            gradients = outputs[:, count:].reshape(len(outputs), len(form.curved), x.shape[1])
            missed = np.where(form.is_equality, np.abs(values), values)
            going = (missed > self._allowances(x[open_rows], gradients)).any(1)
            going &= np.isfinite(outputs).all(1)
            for index in np.flatnonzero(going):
                row, jacobian = open_rows[index], np.vstack([form.matrix, gradients[index]])
                step = self._shortest_step(x[row], values[index], jacobian)
                if step is None:
                    going[index] = False
                else:
                    x[row] = np.clip(x[row] + step, problem.lower, problem.upper)
            open_rows = open_rows[going]
        return x

    def _allowances(self, x: np.ndarray, gradients: np.ndarray) -> np.ndarray | float:
        """The violations at which a row stops: well within the problem's tolerance."""
        problem = self.problem
        if problem.has_absolute_tolerance:
            return problem.tolerance / 10
        sizes = np.maximum(np.abs(x), 1e-3 * self.scale)
        linear = sizes @ np.abs(self.linearization.matrix).T
        curved = np.linalg.norm(gradients * sizes[:, None], axis=2)
        return problem.tolerance / 30 * np.hstack([linear, curved])

    def _shortest_step(
        self, x: np.ndarray, values: np.ndarray, jacobian: np.ndarray
    ) -> np.ndarray | None:
        """The shortest step that meets the bounds and the linearized constraints, if any does."""
        problem, scale, is_equality = self.problem, self.scale, self.linearization.is_equality
        lengths = row_lengths(jacobian * scale)
        slack = -values / lengths
        upper = np.concatenate([(problem.upper - x) / scale, slack])
        lower = np.concatenate([(problem.lower - x) / scale, np.where(is_equality, slack, -np.inf)])
        sense = np.pad(daqp.EQUALITY * is_equality, (len(x), 0))
        rows = jacobian * scale / lengths[:, None]
        step = daqp.solve_once(np.eye(len(x)), np.zeros(len(x)), rows, lower, upper, sense, 1e-12)
        return None if step is None else step * scale
