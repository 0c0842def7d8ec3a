"""A plant as its author states it: dynamics, cost, constraints and actions."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ltof_gym._core.graph import Graph
from ltof_gym._core.specification import is_same
from ltof_gym.ops import Array
from ltof_gym.systems._constants import HasConstants
from ltof_gym.systems.actions import ActionSet
from ltof_gym.systems.constraints import Constraints
from ltof_gym.systems.cost import Cost
from ltof_gym.systems.formula import Affine, Formula, Sizes
from ltof_gym.systems.integrator import Integrator
from ltof_gym.systems.observation import ObservationLayout
from ltof_gym.systems.signals import Scheduled

#: The formula to name when each method has no graph.
_SOURCES = {"step": "dynamics", "constraint_values": "constraints"}


class Plant(HasConstants):
    """The parts of a plant, and what follows from them alone. `ControlSystem` builds them.

    An `action` is ``[u, delta]``. `signals` holds one step's values of `signal_names`: the
    disturbances, then the others. `memory` is described in `ActionSet`. Methods take NumPy
    arrays, torch tensors or solver symbols, with any leading axes.
    """

    #: Weights whose names a subclass may take for a number, such as a resistance or a density.
    _free_names: ClassVar[tuple[str, ...]] = ("R", "rho")

    dynamics_model: Formula | Affine
    integrator: Integrator | None
    cost_model: Cost
    constraint_model: Constraints
    actions: ActionSet

    vector_sizes: Sizes
    state_names: tuple[str, ...]
    input_names: tuple[str, ...]
    integer_names: tuple[str, ...]
    action_names: tuple[str, ...]
    disturbance_names: tuple[str, ...]
    price_names: tuple[str, ...]
    signal_names: tuple[str, ...]
    measured: tuple[str, ...]
    has_named_disturbances: bool
    integer_values: list[np.ndarray]
    reference: Scheduled
    lower: Scheduled
    upper: Scheduled
    Q: np.ndarray
    P: np.ndarray
    action_weight: np.ndarray
    linear_cost: np.ndarray
    consumption: np.ndarray
    price_selector: np.ndarray
    violation_price: np.ndarray
    signal_ranges: np.ndarray
    sample_time: float | None
    #: The usual size of each state and input, which `ControlSystem` derives.
    scales: Any

    n_states = property(lambda self: self.vector_sizes.states)
    n_inputs = property(lambda self: self.vector_sizes.inputs)
    n_integers = property(lambda self: self.vector_sizes.integers)
    n_actions = property(lambda self: self.vector_sizes.actions)
    n_disturbances = property(lambda self: self.vector_sizes.disturbances)
    n_signals = property(lambda self: self.vector_sizes.signals)
    n_memory = property(lambda self: len(self.actions.memory_names))
    n_constraints = property(lambda self: self.constraint_model.count)

    def __repr__(self) -> str:
        groups = {"states": self.state_names, "actions": self.action_names}
        groups["signals"] = self.signal_names
        return f"{type(self).__name__}({', '.join(f'{k}={list(v)}' for k, v in groups.items())})"

    def step(self, x: Array, action: Array, signals: Array) -> Array:
        """The next state."""
        return self.dynamics_model(x, action, signals)

    def stage_cost(self, x: Array, action: Array, signals: Array, memory: Array = None) -> Array:
        """The cost of one step, without violations. `memory` is that from before the action."""
        cost = self.cost_model(x, action, signals)
        if self.actions.has_switching_cost and memory is not None:
            cost = cost + self.actions.change_cost(action, memory)
        return cost

    def formula_cost(self, x: Array, action: Array, signals: Array) -> Array:
        """The part of the stage cost that comes from `prices` and from the plant's own `cost`."""
        return sum(self.cost_model.formula_terms(x, action, signals), 0.0 * x[..., 0])

    def terminal_cost(self, x: Array, signals: Array) -> Array:
        """The cost of the state at the end of a horizon."""
        return self.cost_model.terminal(x, signals)

    def violation(self, x: Array, signals: Array) -> Array:
        """How far each state is outside its bounds, in its own units."""
        return self.constraint_model.outside(x, signals)

    def constraint_values(self, x: Array, action: Array, signals: Array) -> Array:
        """The rows of the plant's own `constraints`, which hold where they are at most zero."""
        return self.constraint_model(x, action, signals)

    def layout(self, horizon: int) -> ObservationLayout:
        """The layout of an observation that previews `horizon` steps."""
        names = (self.state_names, self.signal_names)
        return ObservationLayout(horizon, *names, self.n_disturbances, self.actions.memory_names)

    @property
    def measured_states(self) -> np.ndarray:
        """The position of each state in `measured`."""
        return np.array([self.state_names.index(name) for name in self.measured])

    @property
    def has_own_cost(self) -> bool:
        """Whether some of the cost is a formula, so that the weights and prices don't say it."""
        written = self.cost_model.formula or self.cost_model.power
        return bool(written) or self._overrides("stage_cost") or self._overrides("terminal_cost")

    def graph(self, method: str) -> Graph:
        """The graph over ``[x, action, signals]`` of a method such as "step", or a ValueError."""
        if method not in self._derived:
            name = _SOURCES.get(method, "cost" if self.cost_model.formula else "power")
            name = "derivative" if name == "dynamics" and self.integrator else name
            self._derived[method] = self.vector_sizes.graph(getattr(self, method), name)
        return self._derived[method]

    @cached_property
    def linear_dynamics(self) -> Affine | None:
        """The matrices of `step`, if it is affine."""
        if isinstance(self.dynamics_model, Affine) and not self._overrides("step"):
            return self.dynamics_model
        return Affine.read(self.step, self.vector_sizes)

    @cached_property
    def linear_constraints(self) -> Affine | None:
        """The matrices of `constraint_values`, if it is affine."""
        return Affine.read(self.constraint_values, self.vector_sizes)

    @cached_property
    def state_only_constraints(self) -> np.ndarray:
        """Which constraints no action enters. Like state bounds, they are met a step ahead."""
        return ~self.graph("constraint_values").depends_on(self.vector_sizes.action_columns)

    def require_accurate(self, rows: np.ndarray) -> None:
        """Raise an error if `derivative` is integrated badly on these ``[x, action, signals]``."""
        if self.integrator:
            self.integrator.require_accurate(rows)

    def derived[Derived](self, build: Callable[[Any], Derived]) -> Derived:
        """``build(self)``, computed once."""
        if build not in self._derived:
            self._derived[build] = build(self)
        return self._derived[build]

    @cached_property
    def _derived(self) -> dict[Any, Any]:
        return {}

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Plant, method)

    def _declare(self, **attributes: Any) -> None:
        """Set attributes that the library reads, and that a subclass must leave as they are."""
        for name in (name for name in attributes if name in vars(self)):
            if not is_same(vars(self)[name], attributes[name]):
                raise self._clash(name)
        vars(self).setdefault("_declared", {}).update(attributes)
        vars(self).update(attributes)

    def _declare_read(self, **pairs: tuple[Any, Any]) -> None:
        """`_declare` from ``(as given, as read)``. A subclass may have kept the first."""
        for name, (given, value) in pairs.items():
            if name in vars(self) and vars(self)[name] is given:
                del vars(self)[name]
            self._declare(**{name: value})

    def _finish(self) -> None:
        """Refuse what a subclass's constructor set in place of a declared attribute."""
        for name, value in vars(self).pop("_declared", {}).items():
            if is_same(own := vars(self)[name], value):
                setattr(self, name, value)
            elif name not in self._free_names or np.ndim(own) > 1:
                raise self._clash(name)

    def _clash(self, name: str) -> ValueError:
        return ValueError(
            f"{type(self).__name__} set self.{name}, which ControlSystem.__init__ sets from its "
            "arguments. Pass it as an argument, or give an attribute of your own another name."
        )
