"""Finding the other basins of a nonconvex cost, which a network trained by descent misses."""

import numpy as np
import torch
from torch import Tensor

from estimators.methods.refinement import MAX_STEPS, WORTHWHILE, Refinement
from estimators.task.task import Task

N_DESCENTS, N_CANDIDATES, MAX_BASINS = 30, 24, 8


def add_basins(refinement: Refinement, task: Task, x: Tensor, params: Tensor, step: float) -> None:
    """Give `refinement` the jumps that lower the cost of the rows `x`, if there are any."""
    cost = task.problem.cost
    own_steps = refinement.steps
    step = float(np.median(own_steps)) if own_steps else step
    # A jump lands only near the other optimum, so it needs steps even if the network does not.
    refinement.steps = own_steps + [step] * (MAX_STEPS - len(own_steps))
    x = refinement(x, params)
    current = cost(x, params)

    def after_jump(jump: Tensor) -> Tensor:
        return refinement(refinement.project(x + jump, params), params)

    candidates = _candidates(refinement, task, x, params, step)
    for index, jump in enumerate(candidates):
        # One row's jump becomes the mean jump of the rows that it serves best.
        reached = after_jump(jump)
        served = (cost(reached, params) - current).topk(max(1, len(x) // 32), largest=False)[1]
        candidates[index] = (reached - x)[served].mean(0)
    savings = np.array([(current - cost(after_jump(jump), params)).numpy() for jump in candidates])
    savings = np.nan_to_num(savings, nan=0.0, neginf=0.0).reshape(len(candidates), len(x))

    chosen: list[int] = []
    saved = np.zeros(len(x))
    while len(chosen) < min(MAX_BASINS, len(candidates)):
        further = np.maximum(savings - saved, 0.0).mean(1)
        if further.max() <= WORTHWHILE * float(current.abs().mean()):
            break
        chosen.append(int(further.argmax()))
        saved = np.maximum(saved, savings[chosen[-1]])
    if chosen:
        refinement.jumps = np.array([candidates[index].numpy() for index in chosen])
    else:
        refinement.steps = own_steps


def _candidates(
    refinement: Refinement, task: Task, x: Tensor, params: Tensor, step: float
) -> list[Tensor]:
    """Jumps to the cheapest distinct optima that descent reaches from far-flung starts."""
    scale, cost = torch.tensor(task.units.scale), task.problem.cost
    rows = torch.randint(len(x), (2 * len(x),))
    x, params = x[rows], params[rows]
    radius = 2 * 8 ** torch.rand(len(x), 1)
    starts = refinement.project(x + radius * scale * torch.randn(x.shape), params)
    optima = refinement.descend(starts, params, [step] * N_DESCENTS)
    x = refinement.descend(x, params, [step] * 5)
    jumps, distinct = (optima - x) / scale, [torch.zeros_like(scale)]
    # Nearer than this, a point is still on its way down into a basin already seen.
    separation = len(scale) ** 0.5
    for row in (cost(optima, params) - cost(x, params)).argsort():
        if len(distinct) > N_CANDIDATES:
            break
        if (torch.stack(distinct) - jumps[row]).norm(dim=1).min() > separation:
            distinct.append(jumps[row])
    return [jump * scale for jump in distinct[1:]]
