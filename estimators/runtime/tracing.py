"""Deriving a flat program from a module, by watching it run on one row.

Beside each storage that depends on the input, the tracer keeps the program address of every
element. Views, slices and joins then only rearrange addresses, and cost nothing at run time.
Whatever does not depend on the input is computed here, once, and becomes a constant.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from estimators.runtime.control_flow import while_loop
from estimators.runtime.program import BINARY, UNARY, Program, UntraceableError
from estimators.runtime.projection import projected
from estimators.runtime.rewrites import REWRITES, one_hot
from estimators.runtime.trees import tree_sum
from ltof_gym import ops
from ltof_gym.solvers.native.projector import Projector

#: The most numbers that a program may compute for one row.
MAX_SIZE = 2_000_000

ELEMENTWISE = {name: name for name in (*UNARY, *BINARY, "where")}
ELEMENTWISE |= {"maximum": "max", "minimum": "min"}
NEUTRAL = {"add": 0.0, "sub": 0.0, "mul": 1.0, "div": 1.0, "max": -math.inf, "min": math.inf}
#: These only rearrange their first argument, so they apply to addresses as they are.
REARRANGING = {"cat", "stack", "clone", "flip", "roll", "repeat", "_unsafe_view"}
REARRANGING |= {"index", "index_select", "gather"}
SHAPE_ONLY = {f"{kind}_like" for kind in ("zeros", "ones", "full", "empty")}
SHAPE_ONLY |= {f"new_{kind}" for kind in ("zeros", "ones", "full", "empty")}


def trace(module: nn.Module, n_inputs: int, may_be_missing: Iterable[int] = ()) -> Program:
    """The program that computes `module`, a float64 map from rows to rows, on one row."""
    tracer = _Tracer(n_inputs)
    tracer.program.may_be_missing = tuple(may_be_missing)
    row = torch.zeros(1, n_inputs, dtype=torch.float64)
    tracer.assign(row, np.arange(n_inputs))
    try:
        with torch.no_grad(), _NoEscape(tracer), tracer:
            result = module(row)
    except UntraceableError:
        raise
    except (RuntimeError, TypeError, IndexError) as error:
        # A form of an operator that the rules don't cover. A true fault recurs in plain torch.
        raise UntraceableError(f"tracing it raised {error!r}") from error
    tracer.program.output = tracer.locate(result).flatten()
    return tracer.program.compacted()


class _NoEscape(TorchFunctionMode):
    """Refuses the ways of reading a value that bypass the tracer."""

    def __init__(self, tracer: _Tracer) -> None:
        self.tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("numpy", "tolist", "__array__") and self.tracer.varies(args[0]):
            raise UntraceableError(f"it leaves torch through Tensor.{name}")
        if func is ops.water_level and self.tracer.varies(args[0]) and args[0].shape[-1] > 1:
            return self.tracer.along(name, args[0].new_zeros(args[0].shape[:-1]), args[0], -1)
        if func is projected:
            return self.tracer.project(*args)
        if func is tree_sum and self.tracer.varies(args[0]):
            return self.tracer.trees(*args)
        if func is while_loop:
            with self:
                return self.tracer.loop(*args)
        return (one_hot if name == "one_hot" else func)(*args, **(kwargs or {}))


class _Tracer(TorchDispatchMode):
    def __init__(self, n_inputs: int) -> None:
        super().__init__()
        self.program = Program(n_inputs)
        self.shadows: dict[torch.UntypedStorage, np.ndarray] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise torch imports its compiler, which takes longer than all of the tracing.
        return False

    def varies(self, *values: Any) -> bool:
        return any(
            isinstance(leaf, Tensor) and leaf.untyped_storage() in self.shadows
            for leaf in tree_leaves(values)
        )

    def locate(self, value: Any) -> np.ndarray:
        """The address of each element of a tensor or number; for a tensor that varies, a view."""
        if not self.varies(value):
            constant = torch.as_tensor(value, dtype=torch.float64).numpy(force=True)
            addresses = self.program.append("constant", constant.size, values=constant.flatten())
            return addresses.reshape(constant.shape)
        shadow = self.shadows[value.untyped_storage()][value.storage_offset() :]
        strides = [stride * shadow.itemsize for stride in value.stride()]
        return np.lib.stride_tricks.as_strided(shadow, value.shape, strides)

    def assign(self, tensor: Tensor, addresses: np.ndarray) -> Tensor:
        storage = tensor.untyped_storage()
        if storage not in self.shadows:
            count = storage.nbytes() // tensor.element_size()
            # Writing into part of a constant leaves the rest of it constant.
            self.shadows[storage] = (
                np.empty(count, dtype=int)
                if count == tensor.numel()
                else self.locate(tensor.as_strided((count,), (1,), 0))
            )
        self.locate(tensor)[...] = addresses.reshape(tensor.shape)
        return tensor

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise UntraceableError(f"it draws random numbers in {name}")
        if not self.varies(args, kwargs):
            return func(*args, **kwargs)
        with self:
            # A rule's own calls arrive here whole, since torch splits composites further up.
            result = func.decompose(*args, **kwargs)
        if result is not NotImplemented:
            return result
        reshapes = func.is_view or torch.Tag.inplace_view in func.tags
        if reshapes or name in SHAPE_ONLY:
            return func(*args, **kwargs)
        if name == "_local_scalar_dense":
            raise UntraceableError("it branches on a value, or reads one with Tensor.item")
        if self.program.size > MAX_SIZE:
            raise UntraceableError(f"it computes more than {MAX_SIZE:,} numbers for each row")
        if name.endswith("_") and not name.endswith("__"):
            return self.in_place(name[:-1], args, kwargs)
        if name in REARRANGING and not self.varies(args[1:], kwargs):
            addresses = tree_map_only(Tensor, lambda t: torch.tensor(self.locate(t)), args[0])
            moved = func(addresses, *args[1:], **kwargs)
            return self.assign(func(*args, **kwargs), moved.numpy())
        if func.namespace == "prims":
            with self:
                return func.impl_aten(*args, **kwargs)
        if name in REWRITES:
            with self:
                result = REWRITES[name](*args, **kwargs)
            if result is not NotImplemented:
                return result
        return self.record(func, name, args, kwargs)

    def in_place(self, name: str, args: Any, kwargs: Any) -> Tensor:
        target = args[0]
        with self:
            value = args[1] if name == "copy" else getattr(torch.ops.aten, name)(*args, **kwargs)
            value = value.to(target.dtype).expand_as(target)
        return self.assign(target, self.locate(value).copy())

    def record(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name in ELEMENTWISE and not kwargs.get("decimals"):
            return self.elementwise(ELEMENTWISE[name], func(*args, **kwargs), args)
        if name in ("sum", "amax", "cumsum"):
            return self.along(name, func(*args, **kwargs), args[0], args[1] if args[1:] else None)
        if name == "sort":
            return self.sort(func(*args, **kwargs), *args, **kwargs)
        if name in ("mm", "addmm"):
            return self.product(
                func(*args), args[-2], args[-1], args[0] if name == "addmm" else 0.0
            )
        if name == "_to_copy":
            return self.convert(args[0], func(*args, **kwargs))
        if func not in decomposition_table:
            raise UntraceableError(f"it uses {func}")
        with self:
            return decomposition_table[func](*args, **kwargs)

    def elementwise(self, operation: str, result: Tensor, operands: Any) -> Tensor:
        if result.dtype == torch.bool and operation == "add":
            operation = "max"
        addresses = [np.broadcast_to(self.locate(x), result.shape).flatten() for x in operands]
        idle = operation in NEUTRAL and not self.varies(operands[1])
        if not result.numel() or (idle and np.all(np.asarray(operands[1]) == NEUTRAL[operation])):
            return self.assign(result, addresses[0])
        return self.assign(result, self.program.append(operation, result.numel(), *addresses))

    def along(self, operation: str, result: Tensor, x: Tensor, dims: Any) -> Tensor:
        if not x.numel():
            return result
        dims = [dims] if isinstance(dims, int) else list(dims or range(x.ndim))
        last = list(range(-len(dims), 0))
        source = np.moveaxis(self.locate(x), dims, last)
        group = math.prod(x.shape[dim] for dim in dims)
        if group == 1:
            return self.assign(result, self.locate(x))
        addresses = self.program.append(operation, result.numel(), source.flatten(), group=group)
        if result.numel() == x.numel():
            addresses = np.moveaxis(addresses.reshape(source.shape), last, dims)
        return self.assign(result, addresses)

    def project(self, x: Tensor, params: Tensor | None, projector: Projector) -> Tensor:
        operands = (self.locate(part).flatten() for part in (x, projector.sides(params)))
        addresses = self.program.append("project", x.numel(), *operands, projector=projector)
        return self.assign(x.new_zeros(x.shape), addresses)

    def trees(self, x: Tensor, columns: Tensor, thresholds: Tensor, leaves: Tensor) -> Tensor:
        result = x.new_zeros(len(x), leaves.shape[-1])
        *splits, values = (table.numpy(force=True) for table in (columns, thresholds, leaves))
        fields = {"group": x.shape[1], "values": values, "splits": tuple(splits)}
        addresses = self.program.append("trees", result.numel(), self.locate(x).flatten(), **fields)
        return self.assign(result, addresses)

    def loop(self, condition: Any, body: Any, state: Any, limit: int) -> tuple[Tensor, ...]:
        """Record one pass of a `while_loop`, whose passes are counted in its state."""
        shapes = [part.shape for part in state]
        passes = torch.zeros(1, dtype=torch.float64)

        def joined(parts: Any) -> np.ndarray:
            pairs = zip(parts, [*shapes, (1,)], strict=True)
            return np.concatenate([np.broadcast_to(self.locate(x), n).ravel() for x, n in pairs])

        def carried() -> list[Tensor]:
            """New tensors each time, since the body may write into its own."""
            blanks = [torch.zeros(x.shape, dtype=x.dtype) for x in (*state, passes)]
            places = np.split(slots, np.cumsum([blank.numel() for blank in blanks])[:-1])
            return list(map(self.assign, blanks, places, strict=True))

        initial = joined([*state, passes])
        slots = self.program.append("loop", len(initial), initial)
        *current, count = carried()
        running = self.locate(condition(*current) & (count < limit)).flatten()
        self.program.append("while", 0, running, slots)
        following = joined([*body(*current), count + 1])
        self.program.append("repeat", 0, following, slots)
        return tuple(carried()[:-1])

    def sort(
        self, result: Any, x: Tensor, dim: int = -1, descending: bool = False, **_: Any
    ) -> Any:
        values, indices = result
        self.along("sort", values, x, dim)
        if descending:
            self.assign(values, np.flip(self.locate(values), dim).copy())
        # Refused only if the result turns out to depend on them.
        self.assign(indices, self.program.append("the indices of a sort", indices.numel()))
        return result

    def product(self, result: Tensor, left: Tensor, right: Tensor, bias: Any) -> Tensor:
        if not left.numel() or not right.numel():
            return result + bias
        if self.varies(right):
            with self:
                if self.varies(left):
                    return (left[:, None] * right.T).sum(-1) + bias
                return (right.T @ left.T).T + bias
        if (right != 0).sum(0).max() <= 1:
            # A matrix that only selects and scales, such as a diagonal one.
            with self:
                return left[:, right.abs().argmax(0)] * right.sum(0) + bias
        addresses = self.program.append(
            "linear",
            result.numel(),
            self.locate(left).flatten(),
            np.broadcast_to(self.locate(bias), result.shape).flatten(),
            group=left.shape[1],
            values=right.numpy(force=True).copy(),
        )
        return self.assign(result, addresses)

    def convert(self, x: Tensor, result: Tensor) -> Tensor:
        if x.dtype == torch.float64 != result.dtype and result.is_floating_point():
            raise UntraceableError(f"it rounds to {result.dtype}")
        with self:
            if result.dtype == torch.bool and x.dtype != torch.bool:
                x = x != 0
            elif x.is_floating_point() and not result.is_floating_point():
                x = x.trunc()
        return self.assign(result, self.locate(x))
