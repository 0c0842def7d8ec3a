"""Linear plants."""

from typing import Any, Self

import numpy as np

from ltof_gym._core.arrays import as_array, as_floats
from ltof_gym._core.settings import as_count
from ltof_gym.ops import Array
from ltof_gym.systems._arguments import MAX_COUNT, as_columns, as_levels, as_seconds
from ltof_gym.systems.base import ControlSystem
from ltof_gym.systems.formula import Affine, Formula, Sizes
from ltof_gym.systems.integrator import held_response


class LinearSystem(ControlSystem):
    """The plant ``x' = A x + B_u u + B_delta delta + E d + offset``.

    A subclass may add `cost` and `constraints`, as for any `ControlSystem`.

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

    _free_names = ()

    A: np.ndarray
    B_u: np.ndarray
    B_delta: np.ndarray
    B: np.ndarray
    E: np.ndarray
    offset: np.ndarray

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
        given = {"A": A, "B_u": B_u, "B_delta": B_delta, "E": E, "offset": offset}
        *blocks, constant = _matrices(**given)
        pairs = zip(given.values(), (*blocks, constant[:, 0]), strict=True)
        self._declare_read(**dict(zip(given, pairs, strict=True)))
        self._declare(B=np.hstack([self.B_u, self.B_delta]))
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

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments that build this plant again, as numbers and names."""
        return linear_arguments(self)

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
        blocks, seconds = _matrices(A, B_u, B_delta, E, offset), as_seconds(sample_time)
        if seconds is None:
            raise ValueError("from_continuous needs a sample_time in seconds.")
        A, integral = held_response(blocks[0], seconds)
        B_u, B_delta, E, offset = (integral @ block for block in blocks[1:])
        return cls(A, B_u, B_delta, E, offset=offset, sample_time=seconds, **options)

    def dynamics(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        """The next state."""
        return self._affine(x, u, delta, d)

    def _dynamics_model(self, sizes: Sizes) -> Formula | Affine:
        others = np.zeros((sizes.states, sizes.signals - sizes.disturbances))
        self._affine = Affine(np.hstack([self.A, self.B, self.E, others]), self.offset, sizes)
        if type(self).dynamics is not LinearSystem.dynamics:
            return super()._dynamics_model(sizes)
        if self._written("derivative", sizes):
            raise ValueError(
                "The matrices of a LinearSystem are its dynamics, so derivative would be ignored. "
                "Use LinearSystem.from_continuous, or subclass ControlSystem."
            )
        return self._affine


def is_linear(system: ControlSystem) -> bool:
    """Whether the matrices say everything: affine dynamics, and no own cost or constraints."""
    has_formulas = system.has_own_cost or system.n_constraints
    return not has_formulas and system.linear_dynamics is not None


def linear_arguments(plant: Any) -> dict[str, Any]:
    """The arguments of `LinearSystem` that give the attributes of `plant`."""
    actions, signals = plant.actions, plant.signal_names
    own = "A B_u B_delta E offset state_names input_names integer_names integer_values Q R rho P"
    own += " linear_cost violation_price measured sample_time"
    limits = "switching_cost start_cost stop_cost ramp_limits min_on min_off"
    ranges = zip(signals, plant.signal_ranges, strict=True)
    return {
        **{name: getattr(plant, name) for name in own.split()},
        **{name: getattr(actions, name) for name in limits.split()},
        "disturbance_names": plant.disturbance_names if plant.has_named_disturbances else None,
        "reference": plant.reference.entries(signals),
        "state_bounds": (plant.lower.entries(signals), plant.upper.entries(signals)),
        "input_bounds": plant._input_bounds,
        "input_constraints": (actions.inputs.G, actions.inputs.h),
        "prices": dict(zip(plant.price_names, plant.consumption, strict=True)),
        "signal_ranges": {name: pair for name, pair in ranges if not np.isnan(pair).any()},
    }


def _matrices(A: Any, B_u: Any, B_delta: Any, E: Any, offset: Any) -> list[np.ndarray]:
    """The checked matrices, with `offset` as one column."""
    square = np.atleast_2d(as_floats(A, "A"))
    n = as_count(len(square), "The number of state entries", 0, MAX_COUNT)
    inputs = [as_columns(*pair, n) for pair in ((B_u, "B_u"), (B_delta, "B_delta"), (E, "E"))]
    constant = as_columns(np.zeros(n) if offset is None else offset, "offset", n)
    return [as_array(square, "A", (n, n)), *inputs, as_array(constant, "offset", (n, 1))]
