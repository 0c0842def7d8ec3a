"""The base class of plants."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ltof_gym import ops
from ltof_gym.ops import Array
from ltof_gym.systems import _arguments as read
from ltof_gym.systems import _parts as build
from ltof_gym.systems import penalties, sampling
from ltof_gym.systems.actions import ActionSet
from ltof_gym.systems.constraints import Constraints
from ltof_gym.systems.formula import Affine, Formula, Sizes
from ltof_gym.systems.plant import Plant
from ltof_gym.systems.scales import Scales, violation_prices
from ltof_gym.systems.signals import as_signal_ranges

FORMULAS = ("dynamics", "derivative", "cost", "constraints", "power")


class ControlSystem(Plant):
    """A plant with continuous inputs `u`, integer inputs `delta` and previewed signals.

    Subclass it, call this constructor, and write `dynamics` or `derivative` over `ltof_gym.ops`;
    add `cost` and `constraints` as needed. The cost of a step is ``cost(x, u, delta, d) +
    |x - r|²_Q + |u|²_R + |delta|²_rho + prices . power``, plus that of any change of action.

    An argument with one entry for each state or input may be one value for all, a sequence, or a
    dict by name. None means absent. A string in `reference` or `state_bounds`, and each key of
    `prices`, names a signal: a column of your data that is previewed like a disturbance. A plant
    can't be changed once its constructor has returned.

    Parameters
    ----------
    state_names, input_names, integer_names, disturbance_names : sequence of str, optional
        They default to x1, x2, .., u1, .., delta1, .. and d1, ...
    n_states, n_inputs, n_disturbances : int, optional
        Needed only in place of names.
    integer_values : list of lists, optional
        The admissible values of each integer input, such as ``[[0, 1, 5], [0, 1]]``.
    Q, R, rho, P : scalar, diagonal or matrix, optional
        Weights of the tracking error, `u`, `delta` and the last tracking error (default `Q`).
    reference : optional
        The target of each state (default 0).
    state_bounds, input_bounds : pair (lower, upper), optional
    input_constraints : pair (G, h), optional
        ``G u <= h``.
    prices : dict, optional
        For each price signal, what a unit of each input consumes of it in one step.
    linear_cost : optional
        A fixed price for a unit of each input.
    switching_cost, ramp_limits : optional
        The price of a unit of change in each input, and its largest change in one step.
    start_cost, stop_cost : optional
        What each integer input pays when it leaves, or reaches, its lowest level.
    min_on, min_off : optional
        Steps for which each integer input stays on or off. Its lowest level is off.
    violation_price, constraint_price : optional
        The price of each state being one unit out of bounds for one step, and of each row of
        `constraints` being one unit above zero. The defaults follow from the other costs.
    signal_ranges : dict, optional
        The usual ``(low, high)`` of each signal, from which synthetic series are drawn.
    measured : sequence of str, optional
        The states that have a sensor (default: all).
    sample_time : float, optional
        Seconds in one step. `derivative` needs it, and timestamps are checked against it.
    substeps : int, optional
        Runge-Kutta steps in one step of `derivative`. The default is the fewest that are accurate.

    Examples
    --------
    >>> from ltof_gym import ops
    >>> class Boiler(ControlSystem):
    ...     def dynamics(self, x, u, delta, d):
    ...         return x + u - d
    ...
    ...     def constraints(self, x, u, delta, d):  # off, or at 30 to 100%
    ...         return ops.concatenate([0.3 * delta - u, u - delta])
    >>> boiler = Boiler(n_states=1, n_inputs=1, n_disturbances=1, integer_values=[[0, 1]], Q=1)
    >>> boiler.constraint_values(np.array([5.0]), np.array([0.2, 1.0]), np.array([0.1]))
    array([ 0.1, -0.8])
    """

    def __init__(
        self,
        *,
        state_names: Any = None,
        input_names: Any = None,
        integer_names: Any = None,
        disturbance_names: Any = None,
        n_states: int | None = None,
        n_inputs: int | None = None,
        n_disturbances: int | None = None,
        integer_values: Any = None,
        Q: Any = None,
        R: Any = None,
        rho: Any = None,
        P: Any = None,
        reference: Any = None,
        state_bounds: Any = None,
        input_bounds: Any = None,
        input_constraints: Any = None,
        prices: Mapping[str, Any] | None = None,
        linear_cost: Any = None,
        switching_cost: Any = None,
        start_cost: Any = None,
        stop_cost: Any = None,
        ramp_limits: Any = None,
        min_on: Any = None,
        min_off: Any = None,
        violation_price: Any = None,
        constraint_price: Any = None,
        signal_ranges: Mapping[str, Any] | None = None,
        measured: Any = None,
        sample_time: float | None = None,
        substeps: int | None = None,
    ) -> None:
        levels = read.as_levels(integer_values)
        states = read.as_names(state_names, n_states, "state_names", "x")
        inputs = read.as_names(input_names, n_inputs, "input_names", "u")
        integers = read.as_names(integer_names, len(levels), "integer_names", "delta")
        disturbances = read.as_names(disturbance_names, n_disturbances, "disturbance_names", "d")
        if not states or not (inputs or integers):
            raise ValueError("A plant needs at least one state and one input.")
        box = read.as_box(input_bounds, "input_bounds", inputs)
        actions = ActionSet(
            *(inputs, integers, levels, box, input_constraints),
            *(ramp_limits, switching_cost, start_cost, stop_cost, min_on, min_off),
        )
        signals, target, lower, upper = build.signals(
            states, actions.names, disturbances, reference, state_bounds, prices
        )
        sizes = Sizes(*map(len, (states, inputs, integers, disturbances, signals)))
        ranges, seconds = as_signal_ranges(signal_ranges, signals), read.as_seconds(sample_time)
        cost = build.cost(
            *(states, actions, signals, target),
            **{"Q": Q, "P": P, "R": R, "rho": rho, "linear_cost": linear_cost},
            prices=prices or {},
            power=self._written("power", sizes, len(prices)) if prices else None,
            formula=self._written("cost", sizes),
        )
        limits = Constraints(
            lower, upper, self._written("constraints", sizes, None), constraint_price
        )
        rate, integrator = self._written("derivative", sizes, sizes.states), None
        # Beside a plant's own dynamics, its derivative is only a helper of that.
        if rate and not self._written("dynamics", sizes):
            integrator = build.integrator(rate, seconds, substeps, target, limits, actions, ranges)
        elif substeps is not None:
            raise ValueError(
                "substeps is for a plant that defines derivative in place of dynamics."
            )
        self._declare(
            dynamics_model=self._dynamics_model(sizes),
            integrator=integrator,
            cost_model=cost,
            constraint_model=limits,
            actions=actions,
            vector_sizes=sizes,
            action_names=actions.names,
            price_names=tuple(prices or ()),
            signal_names=signals,
            has_named_disturbances=disturbance_names is not None,
            lower=lower,
            upper=upper,
            action_weight=cost.action_weight,
            consumption=cost.consumption,
            price_selector=cost.price_selector,
            _input_bounds=box,
        )
        self._declare_read(
            state_names=(state_names, states),
            input_names=(input_names, inputs),
            integer_names=(integer_names, integers),
            disturbance_names=(disturbance_names, disturbances),
            integer_values=(integer_values, actions.levels),
            measured=(measured, read.as_measured(measured, states)),
            reference=(reference, target),
            Q=(Q, cost.Q),
            P=(P, cost.P),
            R=(R, cost.action_weight[: sizes.inputs, : sizes.inputs]),
            rho=(rho, cost.action_weight[sizes.inputs :, sizes.inputs :]),
            linear_cost=(linear_cost, cost.linear),
            violation_price=(
                violation_price,
                read.as_amounts(violation_price, "violation_price", states, np.inf),
            ),
            signal_ranges=(signal_ranges, ranges),
            sample_time=(sample_time, seconds),
        )

    def dynamics(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        """The next state, for arguments of one row a case. Write this or `derivative`.

        Parameters
        ----------
        x : array of shape (rows, n_states)
        u : array of shape (rows, n_inputs)
        delta : array of shape (rows, n_integers)
            Between its levels in training and in a relaxation.
        d : array of shape (rows, n_disturbances)

        Returns
        -------
        array of shape (rows, n_states)
        """
        if self.integrator is None:
            raise NotImplementedError(
                f"{type(self).__name__} must define dynamics(x, u, delta, d) or derivative."
            )
        return self.integrator(x, u, delta, d)

    def derivative(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        """The change of each state in a second, of shape (rows, n_states). Optional."""
        raise NotImplementedError(f"{type(self).__name__} is not written in continuous time.")

    def cost(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        """A cost of shape (rows,) that is added to the constructor's terms. Optional."""
        return 0.0 * x[:, 0]

    def constraints(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        """Values of shape (rows, m) that must each be at most zero. Optional."""
        return x[:, :0]

    def power(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        """What one step consumes, with a column for each price. Override it if not linear."""
        return self.cost_model.consumed(ops.concatenate([u, delta]))

    @cached_property
    def scales(self) -> Scales:  # type: ignore[override]
        """The usual size of a change in each state and input: ``.state`` and ``.action``."""
        return Scales(self)

    @cached_property
    def constraint_scales(self) -> np.ndarray:
        """The usual size of a change in each row of `constraints`."""
        return penalties.constraint_scales(self)

    def violation_prices(self, signals: np.ndarray) -> np.ndarray:
        """The price of a unit of each state's violation, given a sample of the signals."""
        return violation_prices(self, signals)

    def constraint_prices(self, signals: np.ndarray) -> np.ndarray:
        """The price of a unit of each constraint's violation, given a sample of the signals."""
        return penalties.constraint_prices(self, self.constraint_scales, signals)

    def sample_signals(self, n_steps: int, rng: np.random.Generator) -> np.ndarray:
        """A synthetic series of shape (n_steps, n_signals). Override it to use your own law."""
        return sampling.synthetic_signals(self, n_steps, rng)

    def sample_states(self, signals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An initial state for each row of `signals`: in bounds, and mostly near steady state."""
        return sampling.initial_states(self, signals, rng)

    def _written(self, name: str, sizes: Sizes, *shape: int | None) -> Formula | None:
        """The formula `name`, if a subclass has one."""
        method = getattr(self, name)
        inherited = getattr(method, "__func__", None) is getattr(ControlSystem, name)
        return None if inherited or not callable(method) else Formula(name, method, sizes, shape)

    def _dynamics_model(self, sizes: Sizes) -> Formula | Affine:
        return Formula("dynamics", self.dynamics, sizes, (sizes.states,))

    def _finish(self) -> None:
        for name in (name for name in FORMULAS if callable(vars(self).get(name))):
            raise ValueError(f"{type(self).__name__} set self.{name}. Define it as a method.")
        super()._finish()
