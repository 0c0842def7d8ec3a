"""Checks on a formula that a user wrote over `ltof_gym.ops`, for problems and plants alike."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ltof_gym import ops

USE_OPS = (
    "Write it with arithmetic, indexing and ltof_gym.ops: ops.exp for np.exp, ops.where for `if`, "
    "ops.stack for np.column_stack, and ops.like(constant, x) around a NumPy array."
)
Formula = Callable[..., Any]


def check_formula(
    name: str,
    formula: Formula,
    arguments: Mapping[str, np.ndarray],
    shape: tuple[int | None, ...],
    *,
    differentiated: Sequence[str],
    domain_advice: str,
    symbols: bool = True,
) -> None:
    """Raise a `ValueError` for the first fault of `formula` on rows of named `arguments`.

    `shape` is that of one row's result; `None` admits any length.
    """
    expected = _check_numpy(name, formula, arguments, shape, domain_advice)
    if expected.size:
        _check_torch(name, formula, arguments, expected, differentiated)
        if symbols:
            _check_symbols(name, formula, list(arguments.values()), expected)


@contextmanager
def explained(name: str, kind: str, advice: str) -> Iterator[None]:
    """Turn any error into one that says what `name` was given, and what to do."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:
        raise ValueError(f"{name} fails on {kind}: {error}\n{advice}") from error


def require_shape(name: str, shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> None:
    """Raise an error unless a result has the `wanted` shape, rows first."""
    if len(shape) != len(wanted) or any(
        w not in (None, s) for w, s in zip(wanted, shape, strict=True)
    ):
        raise ValueError(
            f"{name} must return shape {str(wanted).replace('None', 'any')} for {wanted[0]} rows, "
            f"but returned {shape}. Sum along the last axis; ops.stack joins one value a row into "
            "columns."
        )


def _agree(found: np.ndarray, expected: np.ndarray, share: float = 1e-8) -> bool:
    limit = share * np.abs(expected).max(0) + 1e-12
    return found.shape == expected.shape and bool((np.abs(found - expected) <= limit).all())


def _check_numpy(
    name: str,
    formula: Formula,
    arguments: Mapping[str, np.ndarray],
    shape: tuple[int | None, ...],
    domain_advice: str,
) -> np.ndarray:
    copies = [argument.copy() for argument in arguments.values()]
    with explained(name, "NumPy arrays", f"Each argument has one row a case. {USE_OPS}"):
        result = np.array(formula(*copies), dtype=np.float64)
    require_shape(name, result.shape, (len(copies[0]), *shape))
    if not all(map(np.array_equal, copies, arguments.values(), strict=True)):
        raise ValueError(f"{name} changes its arguments in place. Build a new array instead.")
    for row, *_ in np.argwhere(~np.isfinite(result))[:1]:
        point = ", ".join(
            f"{label}={np.array2string(rows[row], separator=', ', threshold=12)}"
            for label, rows in arguments.items()
        )
        raise ValueError(f"{name} is not finite at {point}. {domain_advice}")
    if not _agree(formula(*copies), result):
        raise ValueError(f"{name} differs between two equal calls. Pass noise as an argument.")
    with explained(name, "a single row", "Keep the leading axis: x[:, 0], not x[0]."):
        alone = np.concatenate([formula(*(a[[i]] for a in copies)) for i in range(len(result))])
    if not _agree(alone, result):
        raise ValueError(f"{name} mixes rows. Index and sum along the last axis only.")
    return result


def _check_torch(
    name: str,
    formula: Formula,
    arguments: Mapping[str, np.ndarray],
    expected: np.ndarray,
    differentiated: Sequence[str],
) -> None:
    import torch

    rng = np.random.default_rng(0)
    weights = rng.uniform(0.5, 1, expected.shape) / np.maximum(np.abs(expected).max(0), 1e-6)
    tensors = {label: torch.tensor(rows, requires_grad=True) for label, rows in arguments.items()}
    with explained(name, "torch tensors", USE_OPS):
        formula(*(tensor.float() for tensor in tensors.values()))
        result = formula(*tensors.values())
        total = (result * torch.tensor(weights)).sum()
        inputs = [tensors[label] for label in differentiated]
        # A formula need not depend on any of them.
        total = total + sum(0.0 * tensor.sum() for tensor in inputs)
        slopes = torch.autograd.grad(total, inputs)
    # Torch multiplies a comparison by a Python number in single precision.
    if not _agree(result.detach().numpy(), expected, 1e-6):
        raise ValueError(f"{name} gives other values on torch tensors than on NumPy. {USE_OPS}")
    for label, slope in zip(differentiated, slopes, strict=True):
        step = 1e-6 * np.abs(arguments[label]).max(0) * rng.uniform(0.5, 1, slope.shape)
        ahead, behind = (
            formula(*{**arguments, label: arguments[label] + sign * step}.values())
            for sign in (1, -1)
        )
        numeric = ((ahead - behind) * weights).reshape(len(step), -1).sum(1) / 2
        # A row may sit on a kink, such as a bound, so most must agree rather than all.
        agreeing = np.isclose((slope.numpy() * step).sum(1), numeric, rtol=1e-3, atol=1e-13)
        if not slope.isfinite().all() or agreeing.mean() < 0.5:
            raise ValueError(
                f"The gradient of {name} by {label} is not finite, or does not match a finite "
                "difference. Look for detach, item, or a square root or logarithm at zero."
            )


def _check_symbols(
    name: str, formula: Formula, arguments: list[np.ndarray], expected: np.ndarray
) -> None:
    import casadi

    symbols = [casadi.SX.sym("argument", argument.shape[1]) for argument in arguments]
    with explained(name, "a solver's symbols", USE_OPS):
        result = ops.from_symbols(formula(*map(ops.to_symbols, symbols)))
        function = casadi.Function(name, [casadi.vertcat(*symbols)], [result])
    found = np.array(function(np.hstack(arguments).T)).T
    if not _agree(found, expected.reshape(len(expected), -1)):
        raise ValueError(f"{name} gives other values on a solver's symbols. {USE_OPS}")
