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
    import casadi

    if graph := _record(formula, len(x), width):
        result, _, params = graph
        if not (count and result.numel()):
            return np.zeros(result.numel(), bool)
        return np.array(casadi.which_depends(result, params[:count], 1, True), bool)
    with np.errstate(all="ignore"):
        try:
            return np.zeros(formula(x[None], None).shape[1], bool)
        except Exception:
            return np.full(formula(x[None], np.ones((1, width))).shape[1], count > 0)


def is_affine_in(cost: Formula, n_variables: int, width: int, count: int) -> bool:
    """Whether `cost` is affine in the first `count` parameters, but for terms free of ``x``."""
    import casadi

    if not (graph := _record(cost, n_variables, width)):
        return False
    result, x, params = graph
    function = casadi.Function("cost", [x, params], [result])
    # Each register holds the degree of its terms with x, and of those without.
    degrees: dict[int, tuple[Any, Any]] = {}
    for step in range(function.n_instructions()):
        operation, inputs = function.instruction_id(step), function.instruction_input(step)
        if operation == casadi.OP_OUTPUT:
            return bool(degrees[inputs[0]][0] <= 1)
        if operation == casadi.OP_INPUT:
            degree = (ABSENT, float(inputs[1] < count)) if inputs[0] else (0.0, ABSENT)
        elif operation == casadi.OP_CONST:
            degree = ABSENT, 0.0
        else:
            first, last = degrees[inputs[0]], degrees[inputs[-1]]
            degree = max(first[0], last[0]), max(first[1], last[1])
            if operation in (casadi.OP_MUL, casadi.OP_SQ):
                degree = product_degrees(first, last)
            elif operation == casadi.OP_DIV:
                degree = product_degrees(first, function_degrees(last))
            elif operation not in (casadi.OP_ADD, casadi.OP_SUB, casadi.OP_NEG, casadi.OP_TWICE):
                degree = function_degrees(degree)
        degrees[function.instruction_output(step)[0]] = degree
    return True


def product_degrees(first: Any, second: Any) -> tuple[Any, Any]:
    """The degrees in the parameters of a product's terms with ``x``, and of those without."""
    with_x = np.maximum(first[0] + np.maximum(*second), first[1] + second[0])
    return with_x, first[1] + second[1]


def function_degrees(arguments: Any) -> tuple[Any, Any]:
    """Like `product_degrees`, for any other function of arguments with these highest degrees."""
    degree, has_x = np.where(np.maximum(*arguments) > 0, NONLINEAR, 0.0), arguments[0] > ABSENT
    return np.where(has_x, degree, ABSENT)[()], np.where(has_x, ABSENT, degree)[()]


def _record(formula: Formula, n_variables: int, width: int) -> tuple[Any, Any, Any] | None:
    """The result of `formula` on symbols, and the symbols of ``x`` and the parameters."""
    import casadi

    x, params = casadi.SX.sym("x", n_variables), casadi.SX.sym("params", width)
    try:
        return ops.from_symbols(formula(ops.to_symbols(x), ops.to_symbols(params))), x, params
    except Exception:  # Users' formulas fail on symbols in every way; check_problem says how.
        return None
