"""What a hand-written formula reads, from the graph that casadi records of it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ltof_gym import ops

Formula = Callable[[ops.Array, ops.Array], ops.Array]
#: The degree of a term that is absent, and of one that is not a polynomial.
ABSENT, NONLINEAR = -np.inf, 2.0


def reads_parameters(formula: Formula, x: np.ndarray, width: int, count: int) -> np.ndarray:
    """Which columns of `formula` read one of the first `count` of `width` parameters.

    `x` is one decision within the bounds. A formula that has no graph, because it does not run on
    symbols, reads them in every column unless it runs without any parameters.
    """
    if graph := _record(formula, len(x), width):
        return graph.depends_on(range(len(x), len(x) + count))
    with np.errstate(all="ignore"):
        try:
            return np.zeros(formula(x[None], None).shape[1], bool)
        except Exception:
            return np.full(formula(x[None], np.ones((1, width))).shape[1], count > 0)


def is_affine_in(cost: Formula, n_variables: int, width: int, count: int) -> bool:
    """Whether `cost` is affine in the first `count` parameters, but for terms free of ``x``."""
    if not (graph := _record(cost, n_variables, width)):
        return False
    # Each node has the degree of its terms with x, and of those without.
    end = n_variables + count
    degrees: list[tuple[Any, Any]] = []
    for op, args, value in graph.nodes:
        parts = [degrees[index] for index in args] or [(ABSENT, 0.0)]
        degree = max(part[0] for part in parts), max(part[1] for part in parts)
        if op == "input":
            degree = (0.0, ABSENT) if value < n_variables else (ABSENT, float(value < end))
        elif op in ("mul", "sq"):
            degree = product_degrees(parts[0], parts[-1])
        elif op == "div":
            degree = product_degrees(parts[0], function_degrees(parts[1]))
        elif op not in ("const", "add", "sub", "neg", "twice"):
            degree = function_degrees(degree)
        degrees.append(degree)
    return bool(degrees[graph.outputs[0]][0] <= 1)


def product_degrees(first: Any, second: Any) -> tuple[Any, Any]:
    """The degrees in the parameters of a product's terms with ``x``, and of those without."""
    with_x = np.maximum(first[0] + np.maximum(*second), first[1] + second[0])
    return with_x, first[1] + second[1]


def function_degrees(arguments: Any) -> tuple[Any, Any]:
    """Like `product_degrees`, for any other function of arguments with these highest degrees."""
    degree, has_x = np.where(np.maximum(*arguments) > 0, NONLINEAR, 0.0), arguments[0] > ABSENT
    return np.where(has_x, degree, ABSENT)[()], np.where(has_x, ABSENT, degree)[()]


def _record(formula: Formula, n: int, width: int) -> Any:
    """The graph of `formula` over `n` variables and then the parameters, or `None`."""
    from ltof_gym._core.graph import Graph

    try:
        return Graph.of(lambda row: formula(row[:, :n], row[:, n:]), n + width)
    except Exception:  # Users' formulas fail on symbols in every way; check_problem says how.
        return None
