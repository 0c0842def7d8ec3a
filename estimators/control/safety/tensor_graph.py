"""Evaluating a scalar graph in torch, so that the runtime can trace it."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor

from ltof_gym._core.graph import Graph

#: The operations whose name in torch is not casadi's.
RENAMED: dict[str, Callable[..., Tensor]] = {
    "twice": lambda a: a + a,
    "sq": lambda a: a * a,
    "inv": torch.reciprocal,
    "constpow": torch.pow,
    "fabs": torch.abs,
    "fmax": torch.maximum,
    "fmin": torch.minimum,
    "and": torch.logical_and,
    "or": torch.logical_or,
    "not": torch.logical_not,
    "if_else_zero": lambda test, a: torch.where(test != 0, a, 0.0),
}


class TensorGraph:
    """Maps rows to rows as `graph` does, with like operations of one depth joined into one."""

    def __init__(self, graph: Graph) -> None:
        depths: list[int] = []
        groups = defaultdict(list)
        for index, (op, args, _) in enumerate(graph.nodes):
            depths.append(max((depths[argument] + 1 for argument in args), default=0))
            groups[depths[-1], op].append(index)
        nodes = graph.nodes
        place = {index: int(nodes[index].value) for index in groups.pop((0, "input"), [])}
        self.constants = [nodes[index].value for index in groups.get((0, "const"), [])]
        self.steps, self.width = [], graph.n_inputs
        for (depth, op), members in sorted(groups.items()):
            columns = slice(self.width, self.width + len(members))
            place |= zip(members, range(columns.start, columns.stop), strict=True)
            self.width = columns.stop
            if depth:
                sources = zip(*(nodes[index].args for index in members), strict=True)
                operands = [[place[node] for node in source] for source in sources]
                self.steps.append((RENAMED.get(op) or getattr(torch, op), operands, columns))
        self.outputs = [place[node] for node in graph.outputs]

    def __call__(self, rows: Tensor) -> Tensor:
        blank = [0.0] * (self.width - rows.shape[1] - len(self.constants))
        rest = torch.tensor(self.constants + blank, dtype=rows.dtype)
        work = torch.cat([rows, rest.expand(len(rows), -1)], 1)
        for function, operands, columns in self.steps:
            work[:, columns] = function(*(work[:, operand] for operand in operands))
        return work[:, self.outputs]
