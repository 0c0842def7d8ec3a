"""The kinks of a plant's cost and dynamics, on which the best action often lies exactly."""

from collections.abc import Callable

import numpy as np

from ltof_gym import ops
from ltof_gym._core.graph import NONLINEAR, Graph
from ltof_gym.ops import Array
from ltof_gym.systems import ControlSystem

#: An action within this share of its scale from a kink is drawn toward it, by `PULL` of the way.
WIDTH, PULL = 0.05, 0.9
#: Each operation on affine forms ``[slopes, offset]``. In a product, one factor is a constant.
_AFFINE: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "neg": np.negative,
    "twice": lambda a: 2 * a,
    "mul": lambda a, b: b * a[-1] if b[:-1].any() else a * b[-1],
    "div": lambda a, b: a / b[-1],
}


class Kinks:
    """Compresses the continuous inputs around the planes where the plant's formulas turn.

    A battery that just cancels the load, so that nothing is bought or sold, sits on such a plane.
    A network's error there costs in proportion, and not by its square. The map is monotone and
    leaves far actions alone, so it hides no action and stops no gradient.

    Parameters
    ----------
    system : ControlSystem
    scale : ndarray of shape (n_inputs,)
        The scale of each continuous input.
    """

    def __init__(self, system: ControlSystem, scale: np.ndarray) -> None:
        planes = np.vstack([_planes(system.graph(name)) for name in ("formula_cost", "step")])
        inputs = slice(system.n_states, system.n_states + system.n_inputs)
        planes = planes[planes[:, inputs].any(1)]
        # Each plane gives the signed distance in the inputs' scales, and is kept once.
        signs = [np.sign(row[row != 0][0]) for row in planes]
        planes /= (signs * np.linalg.norm(planes[:, inputs] * scale, axis=1))[:, None]
        self.planes = planes[np.unique(planes.round(12) + 0.0, axis=0, return_index=True)[1]]
        self.moves = np.pad(self.planes[:, inputs] * scale**2, ((0, 0), (0, system.n_integers)))

    def __call__(self, x: Array, action: Array, signals: Array) -> Array:
        """`action`, drawn toward the nearest of the kinks that share its inputs."""
        if not len(self.planes):
            return action
        gaps = ops.matvec(self.planes[:, :-1], ops.concatenate([x, action, signals]))
        gaps = gaps + ops.like(self.planes[:, -1], x)
        sizes, used = ops.abs(gaps), self.moves != 0
        apart = ops.like(np.where(used @ used.T, 0.0, 1e30), x)
        nearest = -ops.amax(-(sizes[:, None] + apart))
        reach = ops.clip(2 * WIDTH - sizes, 0.0, WIDTH)
        pulls = ops.where(sizes > nearest, 0.0, PULL * ops.clip(gaps, -reach, reach))
        return action - ops.matvec(self.moves.T, pulls)


def _planes(graph: Graph) -> np.ndarray:
    """A row ``[slopes, offset]`` for each affine term at whose zero a max, min or abs turns."""
    size, planes = graph.n_inputs + 1, []
    if not any(node.op in ("fmax", "fmin", "fabs") for node in graph.nodes):
        return np.zeros((0, size))
    forms: dict[int, np.ndarray] = {}
    degrees = graph.degrees(range(graph.n_inputs))
    for index, (op, args, value) in enumerate(graph.nodes):
        if not all(arg in forms for arg in args):
            continue
        operands = [forms[arg] for arg in args]
        if op in ("fmax", "fmin", "fabs"):
            planes.append(operands[0] - sum(operands[1:]))
        elif op == "input":
            forms[index] = np.eye(1, size, int(value))[0]
        elif op == "const" and np.isfinite(value):
            forms[index] = value * np.eye(1, size, size - 1)[0]
        elif op in _AFFINE and degrees[index] != NONLINEAR:
            forms[index] = _AFFINE[op](*operands)
    return np.reshape(planes, (-1, size))
