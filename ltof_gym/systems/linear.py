"""Linear plants."""

from typing import Any, Self

import numpy as np

from ltof_gym import ops
from ltof_gym._core.arrays import as_array, as_floats
from ltof_gym.ops import Array
from ltof_gym.systems._arguments import as_columns, as_levels, as_seconds
from ltof_gym.systems.base import ControlSystem


class LinearSystem(ControlSystem):
    """The plant ``x' = A x + B_u u + B_delta delta + E d + offset``.

    Parameters
    ----------
    A : array-like of shape (n_states, n_states)
    B_u, B_delta, E : array-like with n_states rows, or None
        None means that there is no such input. A vector is one column.
    offset : array-like of shape (n_states,), optional
        A constant term, as left by linearising around an operating point.
    Q, R, rho, P, reference, state_bounds, input_bounds, input_constraints, integer_values
        See `ControlSystem`.
    **options
        Names, prices, equipment limits and the rest of `ControlSystem`'s arguments.

    Attributes
    ----------
    B : ndarray of shape (n_states, n_actions)
        ``[B_u, B_delta]``.

    Examples
    --------
    >>> tank = LinearSystem(0.9, None, 1.0, -1.0, Q=1, reference=5, integer_values=[[0, 1, 3]])
    >>> tank.step(np.array([4.0]), np.array([3.0]), np.array([1.0]))
    array([5.6])
    """

    _fixed = (*ControlSystem._fixed, "A", "B", "B_u", "B_delta", "E", "R", "rho")

    def __init__(
        self,
        A: Any,
        B_u: Any,
        B_delta: Any,
        E: Any,
        *,
        Q: Any = None,
        R: Any = None,
        rho: Any = None,
        P: Any = None,
        reference: Any = None,
        state_bounds: Any = None,
        input_bounds: Any = None,
        input_constraints: Any = None,
        integer_values: Any = None,
        offset: Any = None,
        **options: Any,
    ) -> None:
        self.A, self.B_u, self.B_delta, self.E, constant = _matrices(A, B_u, B_delta, E, offset)
        self.B, self.offset = np.hstack([self.B_u, self.B_delta]), constant[:, 0]
        levels = as_levels(integer_values)
        if len(levels) != self.B_delta.shape[1]:
            raise ValueError(
                f"B_delta has {self.B_delta.shape[1]} columns, but integer_values lists the "
                f"levels of {len(levels)} inputs."
            )
        super().__init__(
            n_states=len(self.A),
            n_inputs=self.B_u.shape[1],
            n_disturbances=self.E.shape[1],
            Q=Q,
            R=R,
            rho=rho,
            P=P,
            reference=reference,
            state_bounds=state_bounds,
            input_bounds=input_bounds,
            input_constraints=input_constraints,
            integer_values=levels,
            **options,
        )
        others = np.zeros((self.n_states, self.n_signals - self.n_disturbances))
        self.transition = np.hstack([self.A, self.B, self.E, others])

    @classmethod
    def from_continuous(
        cls,
        A: Any,
        B_u: Any,
        B_delta: Any,
        E: Any,
        *,
        sample_time: Any,
        offset: Any = None,
        **options: Any,
    ) -> Self:
        """Sample ``dx/dt = A x + B_u u + B_delta delta + E d + offset``, exactly.

        The matrices are per second, and inputs are held over each `sample_time`. Weights and
        limits in `options` are per step.

        Parameters
        ----------
        A, B_u, B_delta, E, offset
            As for `LinearSystem`.
        sample_time : float or time delta
            Seconds in one step.
        **options
            The other arguments of `LinearSystem`.

        Returns
        -------
        LinearSystem
        """
        from scipy.linalg import expm, matrix_balance

        blocks, seconds = _matrices(A, B_u, B_delta, E, offset), as_seconds(sample_time)
        if seconds is None:
            raise ValueError("from_continuous needs a sample_time in seconds.")
        n = len(blocks[0])
        # Balanced first, so that states in very different units all keep their digits.
        balanced, (unit, _) = matrix_balance(blocks[0] * seconds, permute=False, separate=True)
        held = expm(np.block([[balanced, np.eye(n)], [np.zeros((n, 2 * n))]]))[:n]
        A, integral = (part * unit[:, None] / unit for part in (held[:, :n], held[:, n:]))
        B_u, B_delta, E, offset = (seconds * integral @ block for block in blocks[1:])
        return cls(A, B_u, B_delta, E, offset=offset, sample_time=seconds, **options)

    def dynamics(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        """The next state."""
        return self._apply(ops.concatenate([x, u, delta, d]))

    def step(self, x: Array, action: Array, signals: Array) -> Array:
        """The next state."""
        if type(self).dynamics is not LinearSystem.dynamics:
            return super().step(x, action, signals)
        return self._apply(ops.concatenate([x, action, signals]))

    def _apply(self, joined: Array) -> Array:
        matrix, width = self.constant("transition", joined), joined.shape[-1]
        after = ops.matvec(matrix if width == matrix.shape[1] else matrix[:, :width], joined)
        return after + self.constant("offset", joined) if self.offset.any() else after


def is_linear(system: ControlSystem) -> bool:
    """Whether the matrices say everything: a `LinearSystem` with no formula overridden."""
    formulas = ("dynamics", "step", "power", "stage_cost", "terminal_cost")
    return all(getattr(type(system), name) is getattr(LinearSystem, name) for name in formulas)


def _matrices(A: Any, B_u: Any, B_delta: Any, E: Any, offset: Any) -> list[np.ndarray]:
    """The checked matrices, with `offset` as one column."""
    square = np.atleast_2d(as_floats(A, "A"))
    n = len(square)
    inputs = [as_columns(*pair, n) for pair in ((B_u, "B_u"), (B_delta, "B_delta"), (E, "E"))]
    constant = as_columns(np.zeros(n) if offset is None else offset, "offset", n)
    return [as_array(square, "A", (n, n)), *inputs, as_array(constant, "offset", (n, 1))]
