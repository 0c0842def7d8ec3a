"""Planning on scenarios: the sample-average approximation of any problem."""

import numpy as np

from ltof_gym import ops
from ltof_gym.problems.base import Problem
from ltof_gym.problems.cvxpy_model.layout import Layout
from ltof_gym.problems.reductions.averaging import Averaging
from ltof_gym.problems.reductions.elastic import Elastic
from ltof_gym.problems.translated.problem import CvxpyProblem


def sample_average(problem: Problem, count: int, prices: np.ndarray | None = None) -> Problem:
    """The problem of one decision that has the least mean cost over `count` scenarios.

    A row of its parameters is `count` rows of `problem`'s, side by side, which agree in the known
    ones. Its first variables are those of ``problem.first_stage or problem``. Its objective is a
    cost to minimize.

    Parameters
    ----------
    problem : Problem
    count : int
    prices : ndarray, optional
        `violation_prices` of `problem`. With them, a constraint that holds unknown parameters may
        be missed at its price. Without them it must hold in every scenario.

    Returns
    -------
    Problem

    Examples
    --------
    >>> import cvxpy as cp
    >>> from ltof_gym.problems import from_cvxpy
    >>> order, demand = cp.Variable(), cp.Parameter()
    >>> shop = from_cvxpy(cp.Problem(cp.Minimize(order + 2 * cp.pos(demand - order))))
    >>> sample_average(shop, 3).solve([[10.0, 30.0, 20.0]]).x
    array([[20.]])
    """
    uncertain = np.concatenate(problem.uncertain_constraints)
    priced = np.full(len(uncertain), np.inf)
    if prices is not None:
        priced[uncertain] = prices[: len(uncertain)][uncertain]
    if not isinstance(problem, CvxpyProblem):
        return _FormulaAverage(problem, count, priced)
    problem.require_clear_stages()
    first = problem.first_columns
    shared = np.arange(problem.n_variables) if first is None else first
    averaging = Averaging(count, shared, problem.n_unknown)
    model = averaging.reduce(Elastic(priced).reduce(problem.model))
    scenarios = Layout({"scenario": (count, problem.n_parameters)})
    return problem.derived(model, parameters=scenarios, n_known=0)


class _FormulaAverage(Problem):
    """Its variables are those of `inner`, then each scenario's violation of each priced row."""

    def __init__(self, inner: Problem, count: int, prices: np.ndarray) -> None:
        self.inner, self.count, self.priced = inner.first_stage or inner, count, np.isfinite(prices)
        self.prices, inner = prices[self.priced], self.inner
        extra = (0, count * len(self.prices))
        super().__init__(
            inner.n_variables + extra[1],
            count * inner.n_parameters,
            bounds=(np.pad(inner.lower, extra), np.pad(inner.upper, extra, constant_values=np.inf)),
            integrality=np.pad(inner.integrality, extra),
            **inner.settings,
        )

    def objective(self, x: ops.Array, params: ops.Array) -> ops.Array:
        own, scenarios, slacks = self._by_scenario(x, params)
        costs = self.inner.cost(own, scenarios) + ops.dot(slacks, ops.like(self.prices, x))
        return costs.reshape(-1, self.count).sum(-1) / self.count

    def inequalities(self, x: ops.Array, params: ops.Array) -> ops.Array:
        own, scenarios, slacks = self._by_scenario(x, params)
        _, at_most, equal = self.inner.evaluate(own, scenarios)
        soft, soft_equal = np.split(self.priced, [at_most.shape[1]])
        hard = self._as_rows(at_most, self.inner.uncertain_constraints[0], ~soft)
        first, others = slacks[:, : soft.sum()], slacks[:, soft.sum() :]
        missed = equal[:, soft_equal]
        relaxed = ops.concatenate([at_most[:, soft] - first, missed - others, -missed - others])
        return ops.concatenate([hard, relaxed.reshape(len(x), self.count * relaxed.shape[1])])

    def equalities(self, x: ops.Array, params: ops.Array) -> ops.Array:
        _, at_most, equal = self.inner.evaluate(*self._by_scenario(x, params)[:2])
        hard = ~self.priced[at_most.shape[1] :]
        return self._as_rows(equal, self.inner.uncertain_constraints[1], hard)

    def _by_scenario(self, x: ops.Array, params: ops.Array) -> tuple[ops.Array, ...]:
        """The decision, the parameters and the violations, with one row for each scenario."""
        n, rows = self.inner.n_variables, len(x) * self.count
        own = x[np.arange(rows) // self.count, :n]
        return own, params.reshape(rows, -1), x[:, n:].reshape(rows, len(self.prices))

    def _as_rows(self, values: ops.Array, uncertain: np.ndarray, kept: np.ndarray) -> ops.Array:
        """The `kept` constraints: once if they are certain, and otherwise for each scenario."""
        common, own = values[:: self.count, kept & ~uncertain], values[:, kept & uncertain]
        return ops.concatenate([common, own.reshape(len(common), self.count * own.shape[1])])
