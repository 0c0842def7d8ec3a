"""One step of a piecewise-linear plant as rows and a cost, with bounds passed from step to step."""

from itertools import product
from typing import Any, NamedTuple

import casadi
import numpy as np
from casadi import SX

from ltof_gym.control.mpc.costs import cost_graphs
from ltof_gym.control.mpc.encoding import Encoding
from ltof_gym.control.mpc.piecewise.atoms import Atoms
from ltof_gym.control.mpc.piecewise.forms import HUGE, Form
from ltof_gym.control.mpc.piecewise.reader import Reader
from ltof_gym.systems import ControlSystem


class Numbers(NamedTuple):
    """A stage at each of some steps. Each array has a row for each step.

    `entries` and `curvatures` are the nonzeros of the rows' matrix and of the Hessian.
    `arguments` holds the low ends of the atoms' arguments, and then the high ends.
    """

    next_range: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    entries: np.ndarray
    offsets: np.ndarray
    curvatures: np.ndarray
    gradient: np.ndarray
    constant: np.ndarray
    arguments: np.ndarray


class Stage:
    """The variables of a step are its scaled state, those of `Encoding`, and the atoms'.

    The rows are the atoms', the plant's constraints, and the scaled next state. A `final` stage
    only charges and constrains the state that the horizon ends in.

    Attributes
    ----------
    atoms : list of PiecewiseAtom
        The first `n_moving` are in the dynamics.
    rewarded : list of bool
        The variables that the cost wants high, whatever the signals.
    constraints : ndarray of int
        Which of the plant's constraints it holds.
    pattern, hessian_pattern : (rows, columns)
        Where the nonzeros are.
    """

    def __init__(self, system: ControlSystem, code: Encoding, n_steps: int, final: bool) -> None:
        self.n_steps, self.n_given = n_steps, system.n_states + (0 if final else code.size)
        step = _Step(system, code, final)
        atoms, self.constraints, self.n_moving = step.atoms, step.constraints, step.n_moving
        self.atoms, self.size, self.n_atom_rows = atoms.atoms, len(atoms.symbols), len(atoms.rows)
        variables = casadi.vertcat(*atoms.symbols)
        matrix, offsets = casadi.linear_coeff(_column([*atoms.rows, *step.rows]), variables, False)
        hessian, gradient, constant = casadi.quadratic_coeff(step.cost, variables, False)
        self.pattern, self.hessian_pattern = (
            np.array(part.sparsity().get_triplet(), int) for part in (matrix, hessian)
        )
        self.n_rows = matrix.shape[0]
        self.hessian = casadi.Function("hessian", [step.signals], [hessian])
        self.rewarded = [slope.is_constant() and float(slope) < 0 for slope in gradient.elements()]

        numbers = [
            casadi.vec(step.next_range()),
            *(_column([pair[side] for pair in atoms.ranges]) for side in (0, 1)),
            *(_column(matrix.nonzeros()), offsets, _column(hessian.nonzeros()), gradient, constant),
            _column([*(atom.low for atom in self.atoms), *(atom.high for atom in self.atoms)]),
        ]
        self.ends = np.cumsum([part.numel() for part in numbers])[:-1]
        joined = casadi.densify(casadi.vertcat(*numbers))
        if not final:
            joined = casadi.substitute(joined, step.inputs, step.input_ranges())
        by_step = casadi.vertcat(step.signals, step.give, casadi.vec(step.box))
        ports = [casadi.vec(step.states), by_step], [joined[: self.ends[0]], joined]
        self.function = casadi.Function("stage", *ports, {"cse": True}).mapaccum(n_steps)

    def __call__(self, states: np.ndarray, *by_step: np.ndarray) -> Numbers:
        """From the first state's lows and highs, and the signals, gives and box of each step."""
        values = self.function(states, np.hstack(by_step).T)[1].full().T
        return Numbers(*np.split(values, self.ends, axis=1))


class _Step:
    """A plant's formulas as expressions of one step's variables.

    `states` and `inputs` hold symbols for a range ``(low, high)`` of each, and `box` for the
    limits on the next state. `give` says how far each constraint may be passed.
    """

    def __init__(self, system: ControlSystem, code: Encoding, final: bool) -> None:
        self.system, self.code, self.atoms, scales = system, code, Atoms(), system.scales
        self.states, self.inputs = SX.sym("x", system.n_states, 2), SX.sym("u", system.n_inputs, 2)
        self.signals, self.steps = SX.sym("s", system.n_signals), list[list[int]]()
        states = self._scaled(self.states, scales.state_center, scales.state)
        self.actions = [Form.known(0.0)] * system.n_actions if final else self._actions()
        signals = map(Form.known, self.signals.elements())
        read, value = (
            Reader(self.atoms, [*states, *self.actions, *signals], self.steps),
            self.atoms.value,
        )

        self.after = [] if final else read(system.graph("step"), "dynamics")
        drift = [
            (value(form) - center) / scale
            for form, center, scale in zip(
                self.after, scales.state_center, scales.state, strict=False
            )
        ]
        self.n_moving = len(self.atoms.atoms)
        self.constraints = np.flatnonzero(system.state_only_constraints | (not final))
        limits = read(system.graph("constraint_values"), "constraints", self.constraints.tolist())
        self.limits = [
            *map(Form.times, limits, 1 / system.constraint_scales[self.constraints], strict=True)
        ]
        self.rows = [*map(value, self.limits), *drift]
        cost = read(system.derived(cost_graphs)[final], "cost")[0]
        self.cost = casadi.densify(value(cost, quadratic=True))
        self.give, self.box = SX.sym("give", len(limits)), SX.sym("box", len(self.after), 2)

    def next_range(self) -> Any:
        """The range of the next state. A final step leaves it as it is."""
        after = [self.atoms.tightened(form) for form in self.after]
        ends = _column([form.low for form in after]), _column([form.high for form in after])
        return _clipped(self.box, casadi.horzcat(*ends)) if after else self.states

    def input_ranges(self) -> Any:
        """The inputs' bounds, narrowed by what each limit leaves at its other terms' least."""
        own, code, found = self.system.actions.inputs, self.code, SX(self.inputs)
        caps = [form - Form.known(self.give[index]) for index, form in enumerate(self.limits)]
        for index, form in enumerate(self.after):
            caps += [Form.known(self.box[index, 0]) - form, form - Form.known(self.box[index, 1])]
        for row, limit in zip(own.G, own.h, strict=True):
            caps.append(sum(map(Form.times, self.actions, row, strict=False), Form.known(-limit)))
        for index, cap in product(range(self.system.n_inputs), caps):
            rest = dict(cap.terms)
            if (slope := rest.pop(self.system.n_states + index, None)) is not None:
                least = self.atoms.tightened(Form(rest, -HUGE, HUGE)).low
                end = code.origin[index] - code.gap[index] * least / slope
                found[index, 0] = casadi.fmax(
                    found[index, 0], casadi.if_else(slope < 0, end, -HUGE)
                )
                found[index, 1] = casadi.fmin(found[index, 1], casadi.if_else(slope > 0, end, HUGE))
        bounds = casadi.DM(np.column_stack([own.lower, own.upper]).clip(-HUGE, HUGE))
        bounds = SX(bounds).reshape(found.shape)
        return casadi.substitute(_clipped(found, self.inputs), self.inputs, bounds)

    def _actions(self) -> list[Form]:
        forms = self._scaled(self.inputs, self.code.origin, self.code.gap)
        for index, levels in enumerate(self.system.actions.levels):
            self.steps.append([self.atoms.variable(0, 1, binary=True).keys[0] for _ in levels[1:]])
            forms.append(Form.tabulated(index, self.steps[-1], [*map(SX, levels)]))
        return forms

    def _scaled(self, ranges: Any, centers: np.ndarray, scales: np.ndarray) -> list[Form]:
        """``center + scale * variable`` for each row of `ranges`."""
        forms = []
        for index, center, scale in zip(range(ranges.shape[0]), centers, scales, strict=False):
            low, high = ranges[index, :].elements()
            variable = self.atoms.variable((low - center) / scale, (high - center) / scale)
            forms.append((variable.times(scale) + Form.known(center)).within(low, high))
        return forms


def _column(entries: list[Any]) -> Any:
    return casadi.vertcat(SX(0, 1), *entries)


def _clipped(ranges: Any, limits: Any) -> Any:
    """Each row of `ranges`, moved into that of `limits`. It is thus never empty."""
    low, high = (casadi.horzcat(limits[:, side], limits[:, side]) for side in (0, 1))
    return casadi.fmin(casadi.fmax(ranges, low), high)
