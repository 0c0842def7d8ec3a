"""The matrix of a formula that is a polynomial of the second degree."""

import casadi
import numpy as np

from ltof_gym._core.graph import Graph


def quadratic_form(graph: Graph) -> np.ndarray | None:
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
