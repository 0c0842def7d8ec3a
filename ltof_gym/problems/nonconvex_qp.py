"""A quadratic program made nonconvex by a sine term."""

from typing import Any

import numpy as np

from ltof_gym import ops
from ltof_gym._core.arrays import as_array
from ltof_gym.problems.base import Problem, checked
from ltof_gym.structure import LinearConstraints


class NonconvexQP(Problem):
    """Minimize ``x'Qx / 2 + zeta · sin(x)`` subject to ``Ax = b`` and ``Gx <= h``.

    A row of parameters is ``zeta``. If `zeta` is given instead, as in DC3's benchmark, a row is
    added to `b`, and `b` may be `None` for zeros.

    Parameters
    ----------
    Q : array-like of shape (n, n), or (n,) for a diagonal
    A, b : array-like of shapes (n_equalities, n) and (n_equalities,), or None
    G, h : array-like of shapes (n_inequalities, n) and (n_inequalities,), or None
    zeta : array-like of shape (n,), optional
    **settings
        See `Problem`.

    Examples
    --------
    >>> problem = NonconvexQP([1.0, 1.0], [[1.0, -1.0]], [0.0], None, None)
    >>> problem.solve([[1.0, 1.0]]).x.round(3)
    array([[-0.739, -0.739]])
    """

    def __init__(
        self, Q: Any, A: Any, b: Any, G: Any, h: Any, *, zeta: Any = None, **settings: Any
    ) -> None:
        n = len(Q)
        Q = as_array(np.diag(Q) if np.ndim(Q) == 1 else Q, "Q", (n, n))
        self.Q = (Q + Q.T) / 2
        self.zeta = None if zeta is None else as_array(zeta, "zeta", (n,))
        self.A = as_array(np.zeros((0, n)) if A is None else A, "A", (None, n))
        self.G = as_array(np.zeros((0, n)) if G is None else G, "G", (None, n))
        if b is None and (A is None or zeta is not None):
            b = np.zeros(len(self.A))
        self.b = as_array(b, "b", (len(self.A),))
        self.h = as_array([] if G is None and h is None else h, "h", (len(self.G),))
        slope = None if zeta is None else np.eye(len(self.b))
        super().__init__(
            n,
            n if zeta is None else len(self.b),
            linear_equalities=LinearConstraints(self.A, self.b, slope),
            linear_inequalities=LinearConstraints(self.G, self.h),
            **settings,
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """What builds this problem."""
        names = "Q", "A", "b", "G", "h", "zeta"
        return {name: getattr(self, name) for name in names} | self.settings

    @checked
    def objective(self, x: ops.Array, params: ops.Array) -> ops.Array:
        """The cost of each row."""
        zeta = params if self.zeta is None else ops.like(self.zeta, x)
        return ops.quadratic(self.Q, x) / 2 + ops.dot(ops.sin(x), zeta)
