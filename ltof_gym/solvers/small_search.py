"""Small convex quadratic programs with integers: branch and bound over checked DAQP solves.

That is many times faster than SCIP while the tree is small. DAQP's own search is faster still,
but on big-M rows it prunes feasible nodes, and nothing can check that afterwards.
"""

import numpy as np
from scipy import sparse

from ltof_gym.solvers.branch_and_bound import branch_and_bound
from ltof_gym.solvers.external import clarabel, daqp
from ltof_gym.solvers.external.highs import Highs
from ltof_gym.solvers.instance import Answer, Box, Instance, Limits
from ltof_gym.solvers.solution import Status

#: A node's dense solve takes time that grows with the cube of the variables.
MAX_VARIABLES, MAX_ROWS = 100, 500
#: The search gives up after this many nodes times variables cubed: about as long as SCIP needs.
MAX_WORK = 20_000_000
#: SCIP's cuts are weak on a dense Hessian, so there the search goes on this many times as long.
DENSE_PATIENCE = 30


def is_small(problem: Instance) -> bool:
    """Whether `search` is worth trying."""
    height, width = problem.matrix.shape
    return not problem.conic and width <= MAX_VARIABLES and height <= MAX_ROWS


def search(problem: Instance, limits: Limits) -> Answer:
    """The answer, or "time_limit" with the best point once the tree has grown too large."""
    n, highs = len(problem.gradient), Highs()
    continuous = problem._replace(integrality=np.zeros(n, bool))
    solve = daqp.checked_solver(continuous, limits.seconds)

    def relax(box: Box, _: np.ndarray | None) -> tuple[np.ndarray | None, Status, float]:
        x, status = solve(box)
        if status == "infeasible":
            costless = continuous._replace(hessian=sparse.csr_array((n, n)), gradient=np.zeros(n))
            if highs(costless._replace(box=box), limits).status != "infeasible":
                status = "failed"
        if status == "failed":
            x, status = clarabel.solve(continuous._replace(box=box), limits)[:2]
        return x, status, np.inf if x is None else problem.cost(x)

    work = MAX_WORK * (DENSE_PATIENCE if 2 * problem.hessian.nnz > n * n else 1)
    nodes = min(limits.nodes, work // max(n, 30) ** 3)
    return branch_and_bound(relax, problem.box, problem.integrality, limits._replace(nodes=nodes))
