"""Telling the author of a plant what is wrong with it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ltof_gym import ops
from ltof_gym.systems.base import ControlSystem
from ltof_gym.systems.linear import is_linear
from ltof_gym.systems.sampling import probe_rows
from ltof_gym.systems.scales import linearize

USE_OPS = (
    "Write it with arithmetic, indexing and ltof_gym.ops: ops.exp for np.exp, ops.where for `if`, "
    "ops.stack for np.column_stack, and ops.like(constant, x) around a NumPy array."
)


def require_system(system: Any) -> None:
    """Raise an error unless `system` is a constructed `ControlSystem`."""
    if not isinstance(system, ControlSystem):
        raise TypeError(f"system must be a ControlSystem, such as building(), not {system!r}.")
    if not hasattr(system, "signal_names"):
        raise TypeError(f"{type(system).__name__}.__init__ must call super().__init__(...).")


def check_system(system: ControlSystem) -> None:
    """Check that a plant can be simulated, trained through and handed to a solver.

    `dynamics` and `power` must return finite rows of the right width, leave their arguments
    alone, treat each row by itself, and agree on NumPy arrays, torch tensors and solver symbols,
    with gradients that match finite differences. Some input must move the states, every unstable
    mode must be within the inputs' reach, and something must have a cost.

    Raises
    ------
    ValueError
        With the first fault, and how to mend it.
    """
    require_system(system)
    with _explained("dynamics", "NumPy arrays", "Each argument has one row a case."):
        blank = (np.ones((3, n)) for n in (system.n_states, system.n_actions, system.n_signals))
        with np.errstate(all="ignore"):
            shape = np.shape(system.step(*blank))
    _require_shape("dynamics", shape, (3, system.n_states))
    x, _, action, signals = probe_rows(system)
    action = system.actions.limit(action)
    signals = _example_signals(system, signals)
    arguments = [x, *np.hsplit(action, [system.n_inputs]), signals[:, : system.n_disturbances]]
    widths = {"dynamics": system.n_states, "power": len(system.price_names)}
    for name, width in widths.items():
        if width and not is_linear(system):
            formula = getattr(system, name)
            expected = _check_numpy(name, formula, arguments, width)
            _check_torch(name, formula, arguments, expected)
            _check_symbols(name, formula, arguments, expected)
    _check_structure(system, signals.mean(0))


def _example_signals(system: ControlSystem, stand_ins: np.ndarray) -> np.ndarray:
    try:
        return system.sample_signals(len(stand_ins), np.random.default_rng(0))
    except ValueError:
        return stand_ins


@contextmanager
def _explained(name: str, kind: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ValueError(f"{name} fails on {kind}: {error}\n{advice}") from error


def _require_shape(name: str, shape: tuple[int, ...], wanted: tuple[int, int]) -> None:
    if shape != wanted:
        raise ValueError(
            f"{name} must return shape {wanted} for {wanted[0]} rows, but returned {shape}. "
            "ops.stack joins one value a row into columns."
        )


def _agree(found: np.ndarray, expected: np.ndarray, tolerance: float = 1e-8) -> bool:
    limit = tolerance * np.abs(expected).max(0)
    return found.shape == expected.shape and bool((np.abs(found - expected) <= limit).all())


def _check_numpy(
    name: str, formula: Callable[..., Any], arguments: list[np.ndarray], width: int
) -> np.ndarray:
    copies = [argument.copy() for argument in arguments]
    with _explained(name, "NumPy arrays", USE_OPS), np.errstate(all="ignore"):
        result = np.asarray(formula(*copies), dtype=np.float64)
    _require_shape(name, result.shape, (len(copies[0]), width))
    if not all(map(np.array_equal, copies, arguments)):
        raise ValueError(f"{name} changes its arguments in place. Build a new array instead.")
    for row in np.flatnonzero(~np.isfinite(result).all(1))[:1]:
        x, u, delta, d = (argument[row].tolist() for argument in arguments)
        raise ValueError(
            f"{name} is not finite at {x=}, {u=}, {delta=}, {d=}. If the plant never gets there, "
            "say so with its bounds and signal_ranges."
        )
    if not _agree(formula(*copies), result):
        raise ValueError(f"{name} differs between two equal calls. Pass noise as a disturbance.")
    with _explained(name, "a single row", "Keep the leading axis: x[:, 0], not x[0]."):
        alone = np.vstack([formula(*(a[[row]] for a in arguments)) for row in range(len(result))])
    if not _agree(alone, result):
        raise ValueError(f"{name} mixes rows. Index and sum along the last axis only.")
    return result


def _check_torch(
    name: str, formula: Callable[..., Any], arguments: list[np.ndarray], expected: np.ndarray
) -> None:
    import torch

    rng = np.random.default_rng(0)
    weights = rng.uniform(0.5, 1, expected.shape) / np.maximum(np.abs(expected).max(0), 1e-300)
    tensors = [torch.tensor(argument, requires_grad=True) for argument in arguments]
    with _explained(name, "torch tensors", USE_OPS):
        formula(*(tensor.float() for tensor in tensors))
        result = formula(*tensors)
        total = (result * torch.tensor(weights)).sum()
        slopes = torch.autograd.grad(total, tensors[:3], allow_unused=True, materialize_grads=True)
    if not _agree(result.detach().numpy(), expected):
        raise ValueError(f"{name} gives other values on torch tensors than on NumPy. {USE_OPS}")
    for index, (label, slope) in enumerate(zip(("x", "u", "delta"), slopes, strict=True)):
        step = 1e-6 * np.abs(arguments[index]).max(0) * rng.uniform(0.5, 1, slope.shape)
        ahead, behind = (
            formula(*(a + sign * step if i == index else a for i, a in enumerate(arguments)))
            for sign in (1, -1)
        )
        numeric, exact = ((ahead - behind) * weights).sum(1) / 2, (slope.numpy() * step).sum(1)
        # A row may sit on a kink, such as a bound, so most must agree rather than all.
        agreeing = np.isclose(exact, numeric, rtol=1e-3, atol=1e-13)
        if not slope.isfinite().all() or agreeing.mean() < 0.5:
            raise ValueError(
                f"The gradient of {name} by {label} is not finite, or does not match a finite "
                "difference. Look for detach, item, or a square root or logarithm at zero."
            )


def _check_symbols(
    name: str, formula: Callable[..., Any], arguments: list[np.ndarray], expected: np.ndarray
) -> None:
    import casadi

    symbols = [casadi.SX.sym("argument", argument.shape[1]) for argument in arguments]
    with _explained(name, "a solver's symbols", USE_OPS), np.errstate(all="ignore"):
        result = ops.from_symbols(formula(*map(ops.to_symbols, symbols)))
        function = casadi.Function(name, [casadi.vertcat(*symbols)], [result])
    if not _agree(np.array(function(np.hstack(arguments).T)).T, expected):
        raise ValueError(f"{name} gives other values on a solver's symbols. {USE_OPS}")


def _check_structure(system: ControlSystem, signals: np.ndarray) -> None:
    scales = system.scales
    point = scales.state_center, scales.action_center, signals
    A, B = linearize(system, *point, scales.state, scales.action)
    A, B = A * scales.state / scales.state[:, None], B * scales.action / scales.state[:, None]
    if not B.any():
        raise ValueError("No input moves any state, so the plant can't be controlled.")
    poles = np.linalg.eigvals(A)
    for pole in poles[np.abs(poles) > 1 + 1e-9] if is_linear(system) else ():
        left, sizes, _ = np.linalg.svd(np.hstack([A - pole * np.eye(len(A)), B]))
        if sizes[-1] < 1e-10 * sizes[0]:
            state = system.state_names[np.abs(left[:, -1]).argmax()]
            raise ValueError(
                f"The plant is uncontrollable: a mode, mostly in {state!r}, grows by "
                f"{abs(pole):.4g} each step, and no input reaches it."
            )
    costs = (system.Q, system.P, system.action_weight, system.linear_cost)
    if not (system.price_names or system.actions.has_switching_cost or any(map(np.any, costs))):
        raise ValueError("Nothing has a cost. Give Q, R, rho, prices or linear_cost.")
