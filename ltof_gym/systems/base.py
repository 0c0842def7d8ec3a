"""The base class of plants."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ltof_gym import ops
from ltof_gym._core.arrays import as_array, as_bounds
from ltof_gym._core.specification import is_same
from ltof_gym.ops import Array
from ltof_gym.systems import _arguments as read
from ltof_gym.systems import sampling
from ltof_gym.systems._constants import HasConstants
from ltof_gym.systems.actions import ActionSet
from ltof_gym.systems.observation import ObservationLayout
from ltof_gym.systems.scales import Scales, violation_prices
from ltof_gym.systems.signals import Scheduled, as_signal_ranges

if TYPE_CHECKING:
    from ltof_gym.systems.transition import Transition


class ControlSystem(HasConstants):
    """A plant with continuous inputs `u`, integer inputs `delta` and previewed signals.

    Subclass it, call this constructor, and write `dynamics` over `ltof_gym.ops`. The stage cost is
    ``|x - r|²_Q + |u|²_R + |delta|²_rho + prices . power + switching_cost . |change of action|``.

    An argument with one entry for each state or input may be one value for all, a sequence, or a
    dict by name. None means absent. A string in `reference` or `state_bounds`, and each key of
    `prices`, names a signal: a column of your data that is previewed like a disturbance.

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
    min_on, min_off : optional
        Steps for which each integer input stays on or off. Its lowest level is off.
    violation_price : optional
        The price of each state being one unit out of bounds for one step, in rewards and scores.
        The default follows from the size of the other costs.
    signal_ranges : dict, optional
        The usual ``(low, high)`` of each signal, from which synthetic series are drawn.
    sample_time : float, optional
        Seconds in one step. Timestamps of logged data are checked against it.

    Notes
    -----
    An `action` is ``[u, delta]``. `signals` holds one step's values of `signal_names`: the
    disturbances, then the others. `memory` is described in `ActionSet`. Methods take NumPy
    arrays, torch tensors or solver symbols, with any leading axes.
    """

    _fixed: ClassVar[tuple[str, ...]] = ("Q", "P", "reference")
    _last = "price_selector"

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
        ramp_limits: Any = None,
        min_on: Any = None,
        min_off: Any = None,
        violation_price: Any = None,
        signal_ranges: Mapping[str, Any] | None = None,
        sample_time: float | None = None,
    ) -> None:
        passed = list(locals().values())
        own = {name: v for name, v in vars(self).items() if all(v is not other for other in passed)}
        levels = self.integer_values = read.as_levels(integer_values)
        states = self.state_names = read.as_names(state_names, n_states, "state_names", "x")
        self.input_names = read.as_names(input_names, n_inputs, "input_names", "u")
        self.integer_names = read.as_names(integer_names, len(levels), "integer_names", "delta")
        self.disturbance_names = read.as_names(
            disturbance_names, n_disturbances, "disturbance_names", "d"
        )
        self.has_named_disturbances = disturbance_names is not None
        actions = self.action_names = self.input_names + self.integer_names
        if not states or not actions:
            raise ValueError("A plant needs at least one state and one input.")
        self.actions = ActionSet(
            *(self.input_names, self.integer_names, levels, input_bounds, input_constraints),
            *(ramp_limits, switching_cost, min_on, min_off),
        )

        targets = read.as_entries(reference, "reference", states, 0.0)
        lows, highs = read.as_sides(state_bounds, "state_bounds", states)
        if not isinstance(prices, Mapping | None):
            raise ValueError(
                "prices maps the name of each price signal to what the inputs consume, such as "
                f"{{'tariff': [1.0, 0.5]}}, but is {prices!r}. Fixed prices go in linear_cost."
            )
        self.price_names = read.as_names(prices, None, "prices", "")
        named = [entry for entry in (*targets, *lows, *highs) if isinstance(entry, str)]
        signals = tuple(dict.fromkeys([*self.disturbance_names, *named, *self.price_names]))
        everything = (*states, *actions, *self.disturbance_names, *signals[self.n_disturbances :])
        for name in (name for name in everything if everything.count(name) > 1):
            raise ValueError(f"The name {name!r} is used twice among states, inputs and signals.")
        self.signal_names = signals
        self.reference = Scheduled(targets, "reference", signals, np.nan)
        self.lower = Scheduled(lows, "state_bounds", signals, -np.inf)
        self.upper = Scheduled(highs, "state_bounds", signals, np.inf)
        as_array(self.reference.offset, "reference", (None,))
        as_bounds((self.lower.fixed, self.upper.fixed), "state_bounds", len(states))

        self.Q = read.as_weight(Q, "Q", states)
        self.P = self.Q if P is None else read.as_weight(P, "P", states)
        self.R = read.as_weight(R, "R", self.input_names)
        self.rho = read.as_weight(rho, "rho", self.integer_names)
        corner = np.zeros((self.n_inputs, self.n_integers))
        self.action_weight = np.block([[self.R, corner], [corner.T, self.rho]])
        self.linear_cost = read.as_numbers(linear_cost, "linear_cost", actions)
        uses = [
            read.as_numbers(use, f"prices[{k!r}]", actions) for k, use in (prices or {}).items()
        ]
        self.consumption = np.reshape(uses, (len(uses), len(actions)))
        self.price_selector = np.eye(len(signals))[[signals.index(k) for k in self.price_names]]
        self.violation_price = read.as_amounts(violation_price, "violation_price", states, np.inf)
        self.signal_ranges = as_signal_ranges(signal_ranges, signals)
        self.sample_time = read.as_seconds(sample_time)
        for name in (name for name, value in own.items() if not is_same(vars(self)[name], value)):
            raise ValueError(
                f"{type(self).__name__} set self.{name}, which ControlSystem.__init__ replaces "
                "with its own. Give the attribute another name."
            )

    n_states = property(lambda self: len(self.state_names))
    n_inputs = property(lambda self: len(self.input_names))
    n_integers = property(lambda self: len(self.integer_names))
    n_actions = property(lambda self: len(self.action_names))
    n_disturbances = property(lambda self: len(self.disturbance_names))
    n_signals = property(lambda self: len(self.signal_names))
    n_memory = property(lambda self: len(self.actions.memory_names))

    def __repr__(self) -> str:
        groups = {"states": self.state_names, "actions": self.action_names}
        groups["signals"] = self.signal_names
        return f"{type(self).__name__}({', '.join(f'{k}={list(v)}' for k, v in groups.items())})"

    def dynamics(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        """The next state, for arguments of one row a case. Subclasses write this.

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
        raise NotImplementedError(f"{type(self).__name__} must define dynamics(x, u, delta, d).")

    def power(self, x: Array, u: Array, delta: Array, d: Array) -> Array:
        """What one step consumes, with a column for each price. Override it if not linear."""
        return ops.matvec(self.constant("consumption", x), ops.concatenate([u, delta]))

    def step(self, x: Array, action: Array, signals: Array) -> Array:
        """The next state."""
        return self._on_rows(self.dynamics, x, action, signals)

    def stage_cost(self, x: Array, action: Array, signals: Array, memory: Array = None) -> Array:
        """The cost of one step, without violations. `memory` is that from before the action."""
        cost = ops.quadratic(self.constant("Q", x), x - self.reference(signals))
        cost = cost + ops.quadratic(self.constant("action_weight", x), action)
        if self.linear_cost.any():
            cost = cost + ops.dot(action, self.constant("linear_cost", x))
        if self.price_names:
            prices = ops.matvec(self.constant("price_selector", x), signals)
            cost = cost + ops.dot(prices, self._on_rows(self.power, x, action, signals))
        if self.actions.has_switching_cost and memory is not None:
            change = ops.abs(action - memory[..., : self.n_actions])
            cost = cost + ops.dot(change, self.actions.constant("switching_cost", x))
        return cost

    def terminal_cost(self, x: Array, signals: Array) -> Array:
        """The cost of the state at the end of a horizon."""
        return ops.quadratic(self.constant("P", x), x - self.reference(signals))

    def violation(self, x: Array, signals: Array) -> Array:
        """How far each state is outside its bounds, in its own units."""
        return ops.relu(self.lower(signals) - x) + ops.relu(x - self.upper(signals))

    def violation_prices(self, signals: np.ndarray) -> np.ndarray:
        """The price of a unit of each state's violation, given a sample of the signals."""
        return violation_prices(self, signals)

    def layout(self, horizon: int) -> ObservationLayout:
        """The layout of an observation that previews `horizon` steps."""
        names = (self.state_names, self.signal_names)
        return ObservationLayout(horizon, *names, self.n_disturbances, self.actions.memory_names)

    @cached_property
    def scales(self) -> Scales:
        """The usual size of a change in each state and input: ``.state`` and ``.action``."""
        return Scales(self)

    @cached_property
    def _whole_step(self) -> "Transition":
        from ltof_gym.systems.transition import Transition

        return Transition(self)

    def sample_signals(self, n_steps: int, rng: np.random.Generator) -> np.ndarray:
        """A synthetic series of shape (n_steps, n_signals). Override it to use your own law."""
        return sampling.synthetic_signals(self, n_steps, rng)

    def sample_states(self, signals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An initial state for each row of `signals`: in bounds, and mostly near steady state."""
        return sampling.initial_states(self, signals, rng)

    def _on_rows(self, formula: Any, x: Array, action: Array, signals: Array) -> Array:
        """Call one of the user's formulas, which see exactly one leading axis."""
        if x.ndim != 2:
            n_rows = int(np.prod(x.shape[:-1]))
            flat = (array.reshape(n_rows, array.shape[-1]) for array in (x, action, signals))
            result = self._on_rows(formula, *flat)
            return result.reshape(*x.shape[:-1], result.shape[-1])
        n = self.n_inputs
        return formula(x, action[:, :n], action[:, n:], signals[:, : self.n_disturbances])
