"""One step of a piecewise-linear plant as rows and a cost, with bounds passed from step to step."""

from typing import Any, NamedTuple

import casadi
import numpy as np
from casadi import SX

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
    atoms : list of Atom
    constraints : ndarray of int
        Which of the plant's constraints it holds.
    pattern, hessian_pattern : (rows, columns)
        Where the nonzeros are.
    """

    def __init__(self, system: ControlSystem, code: Encoding, n_steps: int, final: bool) -> None:
        n, scales, atoms = system.n_states, system.scales, Atoms()
        self.n_steps, self.n_given = n_steps, n + (0 if final else code.size)
        states, inputs = SX.sym("x", n, 2), SX.sym("u", system.n_inputs, 2)
        signals = SX.sym("s", system.n_signals)
        forms = _scaled(atoms, states, scales.state_center, scales.state)
        steps: list[list[int]] = []
        if final:
            forms += [Form.known(0.0)] * system.n_actions
        else:
            forms += _scaled(atoms, inputs, code.origin, code.gap)
            for index, levels in enumerate(system.actions.levels):
                steps.append([atoms.variable(0, 1, binary=True).keys[0] for _ in levels[1:]])
                forms.append(Form.tabulated(index, steps[-1], [*map(SX, levels)]))
        read = Reader(atoms, [*forms, *map(Form.known, signals.elements())], steps)

        after = [] if final else read(system.graph("step"), "dynamics")
        following = [atoms.value(form) for form in after]
        self.n_moving = len(atoms.atoms)
        self.constraints = np.flatnonzero(system.state_only_constraints | (not final))
        limits = read(system.graph("constraint_values"), "constraints", self.constraints.tolist())
        sizes = system.constraint_scales[self.constraints]
        limits = [form.times(1 / size) for form, size in zip(limits, sizes, strict=True)]
        rows = [atoms.value(form) for form in limits]
        rows += [
            (x - c) / s
            for x, c, s in zip(following, scales.state_center, scales.state, strict=False)
        ]
        costs = system.terminal_cost if final else None
        function = (lambda x, _, s: costs(x, s)) if costs else system.stage_cost
        cost = atoms.value(read(system.sizes.graph(function, "cost"), "cost")[0], quadratic=True)

        self.atoms, self.size, self.n_atom_rows = atoms.atoms, len(atoms.symbols), len(atoms.rows)
        w = casadi.vertcat(*atoms.symbols)
        matrix, offsets = casadi.linear_coeff(_column([*atoms.rows, *rows]), w, False)
        hessian, gradient, constant = casadi.quadratic_coeff(casadi.densify(cost), w, False)
        self.pattern, self.hessian_pattern = (
            np.array(part.sparsity().get_triplet(), int) for part in (matrix, hessian)
        )
        self.n_rows, self.hessian = (
            matrix.shape[0],
            casadi.Function("hessian", [signals], [hessian]),
        )
        # A hinge that the cost rewards, whatever the signals, can't do without its binary.
        self.rewarded = [slope.is_constant() and float(slope) < 0 for slope in gradient.elements()]

        # How far each constraint may be passed, and the limits on the next state.
        give, box = SX.sym("give", len(limits)), SX.sym("box", len(after), 2)
        after = [atoms.tightened(form) for form in after]
        ends = [[f.low for f in after], [f.high for f in after]]
        reach = _clipped(box, casadi.horzcat(*map(_column, ends))) if after else states
        outputs = [
            casadi.vec(reach),
            *(_column([pair[side] for pair in atoms.ranges]) for side in (0, 1)),
            *(_column(matrix.nonzeros()), offsets, _column(hessian.nonzeros()), gradient, constant),
            _column([*(atom.low for atom in self.atoms), *(atom.high for atom in self.atoms)]),
        ]
        caps = [
            form - Form.known(slack) for form, slack in zip(limits, give.elements(), strict=True)
        ]
        for index, form in enumerate(after):
            caps += [Form.known(box[index, 0]) - form, form - Form.known(box[index, 1])]
        for row, limit in zip(system.actions.inputs.G, system.actions.inputs.h, strict=True):
            caps.append(sum(map(Form.times, forms[n:], row), Form.known(-limit)))
        bounds = np.column_stack([system.actions.inputs.lower, system.actions.inputs.upper])
        bounds = SX(casadi.DM(bounds.clip(-HUGE, HUGE))).reshape(inputs.shape)
        if not final:
            bounds = casadi.substitute(_implied(atoms, caps, inputs, code, n), inputs, bounds)
        outputs = casadi.substitute([*map(casadi.densify, outputs)], [inputs], [bounds])
        arguments = [casadi.vec(states), casadi.vertcat(signals, give, casadi.vec(box))]
        stacked = [outputs[0], casadi.vertcat(*outputs)]
        self.function = casadi.Function("stage", arguments, stacked, {"cse": True}).mapaccum(
            n_steps
        )
        self.ends = np.cumsum([output.numel() for output in outputs])[:-1]

    def __call__(self, states: np.ndarray, *by_step: np.ndarray) -> Numbers:
        """From the first state's lows and highs, and the signals, gives and box of each step."""
        values = self.function(states, np.hstack(by_step).T)[1].full().T
        return Numbers(*np.split(values, self.ends, axis=1))


def _column(entries: list[Any]) -> Any:
    return casadi.vertcat(SX(0, 1), *entries)


def _scaled(atoms: Atoms, ranges: Any, centers: np.ndarray, scales: np.ndarray) -> list[Form]:
    """``center + scale * variable`` for each row ``(low, high)`` of `ranges`."""
    forms = []
    for index, center, scale in zip(range(ranges.shape[0]), centers, scales, strict=False):
        low, high = ranges[index, :].elements()
        variable = atoms.variable((low - center) / scale, (high - center) / scale)
        forms.append((variable.times(scale) + Form.known(center)).within(low, high))
    return forms


def _clipped(ranges: Any, limits: Any) -> Any:
    """Each row of `ranges`, moved into that of `limits`. It is thus never empty."""
    low, high = (casadi.repmat(limits[:, side], 1, 2) for side in (0, 1))
    return casadi.fmin(casadi.fmax(ranges, low), high)


def _implied(atoms: Atoms, caps: list[Form], inputs: Any, code: Encoding, first: int) -> Any:
    """The inputs' ranges, narrowed by forms that are at most zero. Their keys start at `first`."""
    found = SX(inputs)
    for index in range(inputs.shape[0]):
        for cap in (cap for cap in caps if first + index in cap.terms):
            rest = dict(cap.terms)
            slope = rest.pop(first + index)
            least = atoms.tightened(Form(rest, -HUGE, HUGE)).low
            limit = code.origin[index] - code.gap[index] * least / slope
            found[index, 0] = casadi.fmax(found[index, 0], casadi.if_else(slope < 0, limit, -HUGE))
            found[index, 1] = casadi.fmin(found[index, 1], casadi.if_else(slope > 0, limit, HUGE))
    return _clipped(found, inputs) if inputs.numel() else inputs
