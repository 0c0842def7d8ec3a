"""Piecewise-linear models as linear ones."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.tape import Form, Node, Tape, selection
from ltof_gym.problems.reductions.base import Reduced, Reduction, leading


@dataclass(frozen=True)
class Lifting(Reduction[Model]):
    """Put a further variable above each maximum, in place of it: the epigraph form.

    A convex model keeps its optimum, because convexity presses each new variable onto its bound.

    Parameters
    ----------
    variables : ndarray, optional
        Lift only the maxima that depend on these positions in ``x``.
    """

    variables: np.ndarray | None = None

    def accepts(self, problem: Model) -> bool:
        return bool(self._maxima(problem.tape).any())

    def apply(self, problem: Model) -> Reduced[Model]:
        own, freed = problem.tape, self._maxima(problem.tape)
        nodes = [node for node in own.nodes if freed[node.columns].any()]
        epigraphs = [_epigraph(own, node, freed[node.columns]) for node in nodes]
        values, arguments, covers, floors = zip(*epigraphs, strict=True)
        extra = sum(map(len, floors))
        tape = Tape(own.n_variables + extra, own.n_parameters)
        ends = [own.variables.stop, tape.variables.stop]
        old, new, params = map(tape.select, np.split(np.arange(tape.width), ends))
        value, cover = (Form(sparse.block_diag(blocks)) @ new for blocks in (values, covers))
        columns = tape.replay(own, tape.stack([old, params, value]), freed)
        covered = tape.add(own.stack(arguments) @ columns, -cover)
        model = Model(
            tape,
            problem.cost @ columns,
            tape.stack([problem.inequalities @ columns, covered]),
            problem.equalities @ columns,
            np.concatenate([problem.lower, *floors]),
            np.pad(problem.upper, (0, extra), constant_values=np.inf),
            np.pad(problem.integrality, (0, extra)),
        )
        return Reduced(model.simplified(), leading(own.n_variables))

    def _maxima(self, tape: Tape) -> np.ndarray:
        maxima = tape.mask([])
        for node in tape.nodes:
            maxima[node.columns] = node.operation in ("maximum", "max", "sum_largest")
        chosen = tape.variables if self.variables is None else 1 + self.variables
        return maxima & tape.depending_on(chosen)


def _epigraph(tape: Tape, node: Node, results: np.ndarray) -> tuple[Form, Form, Form, np.ndarray]:
    """Over new variables ``t``: the results are ``value @ t``, where ``arguments <= cover @ t``.

    Returns `value`, `arguments`, `cover` and the lower bounds of ``t``.
    """
    count, forms = int(results.sum()), node.arguments_of(results)
    owners = np.concatenate([np.repeat(np.arange(count), f.shape[0] // count) for f in forms])
    value, cover = selection(np.arange(count), count), selection(owners, count)
    floors = np.full(count, -np.inf)
    if node.operation == "sum_largest":
        # The sum of the k largest is k times a threshold, plus each entry's excess over it.
        value = sparse.hstack([min(node.settings[0], len(owners) / count) * value, cover.T])
        cover = sparse.hstack([cover, sparse.eye_array(len(owners))])
        floors = np.pad(floors, (0, len(owners)))
    return value, tape.stack(forms), cover, floors
