"""A plant's costs as graphs, and as matrices where they are polynomials of the second degree."""

from typing import Any

import casadi
import numpy as np

from ltof_gym._core.graph import Graph
from ltof_gym.systems import ControlSystem


def cost_graphs(system: ControlSystem) -> list[Graph]:
    """The stage cost and the terminal cost, each over ``[x, action, signals]``."""
    formulas = system.stage_cost, lambda x, _, signals: system.terminal_cost(x, signals)
    return [system.vector_sizes.graph(formula, "cost") for formula in formulas]


def cost_matrices(system: ControlSystem) -> list[Any]:
    """The two costs as matrices over ``[x, action, signals, 1]``, or `None` if they have none."""
    return [_quadratic_form(graph) for graph in system.derived(cost_graphs)]


def _quadratic_form(graph: Graph) -> np.ndarray | None:
    """The symmetric ``M`` for which the graph's one result is ``[row, 1] @ M @ [row, 1]``."""
    degrees: list[float] = []
    for op, args, _ in graph.nodes:
        parts = [degrees[index] for index in args]
        if op in ("mul", "sq"):
            degrees.append(parts[0] + parts[-1])
        elif op in ("add", "sub", "neg", "twice") or (op == "div" and not parts[1]):
            degrees.append(max(parts))
        else:
            degrees.append(np.inf if any(parts) else float(op == "input"))
    if degrees[graph.outputs[0]] > 2:
        return None
    row = casadi.SX.sym("row", graph.n_inputs)
    parts = casadi.quadratic_coeff(graph.function(row), row, False)
    hessian, gradient, constant = (casadi.evalf(part).full() for part in parts)
    return np.block([[hessian, gradient], [gradient.T, 2 * constant]]) / 2
