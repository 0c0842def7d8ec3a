"""Mean-variance portfolio selection with unknown returns."""

from typing import Any

import numpy as np
from scipy import sparse

from ltof_gym import ops
from ltof_gym._core.arrays import as_psd_matrix
from ltof_gym.problems.base import Problem, checked
from ltof_gym.structure import LinearConstraints, QuadraticCost


class Portfolio(Problem):
    """Minimize ``-returns · x + risk_aversion * x' covariance x`` over long-only weights.

    The weights sum to 1. A row of parameters holds the assets' returns.

    Parameters
    ----------
    covariance : array-like of shape (n_assets, n_assets)
        Positive semidefinite; it may be singular. A DataFrame's columns name the assets.
    risk_aversion : float, default=2.0
    assets : sequence of str, optional
        The assets' names.
    **settings
        See `Problem`.

    Examples
    --------
    >>> Portfolio([[1.0, 0.0], [0.0, 1.0]], risk_aversion=0.5).solve([[0.5, 0.0]]).x
    array([[0.75, 0.25]])
    """

    quadratic_cost: QuadraticCost

    def __init__(
        self, covariance: Any, risk_aversion: float = 2.0, *, assets: Any = None, **settings: Any
    ) -> None:
        if not 0 <= risk_aversion < np.inf:
            raise ValueError(f"risk_aversion must be finite and at least 0, not {risk_aversion}.")
        self.covariance = as_psd_matrix(covariance, "covariance", rounded=True)
        self.risk_aversion = float(risk_aversion)
        n = len(self.covariance)
        assets = getattr(covariance, "columns", None) if assets is None else assets
        super().__init__(
            n,
            n,
            bounds=(0.0, None),
            linear_equalities=LinearConstraints(np.ones((1, n)), np.ones(1)),
            quadratic_cost=QuadraticCost(
                2 * self.risk_aversion * self.covariance,
                np.zeros(n),
                -sparse.eye_array(n, format="csr"),
            ),
            variable_names=assets,
            parameter_names=assets,
            **settings,
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """What builds this problem."""
        assets = None if self.variable_names[0] != self.parameter_names[0] else self.variable_names
        given = {"covariance": self.covariance, "risk_aversion": self.risk_aversion}
        return given | {"assets": assets} | self.settings

    @checked
    def objective(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """Risk minus return, for each row."""
        return self.risk_aversion * ops.quadratic(self.covariance, x) - ops.dot(params, x)
