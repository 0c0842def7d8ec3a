"""The sample-average approximation: one decision for several outcomes of the parameters."""

from dataclasses import dataclass

import numpy as np

from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.tape import Form, Tape, reads
from ltof_gym.problems.reductions.base import Reduced, Reduction, leading


@dataclass(frozen=True)
class Averaging(Reduction[Model]):
    """Minimize the mean cost over `count` rows of parameters, which lie side by side.

    The variables in `shared` come first. Every scenario has its own copy of the others, and of
    each expression that reads them or one of the first `n_unknown` parameters.
    """

    count: int
    shared: np.ndarray
    n_unknown: int

    def accepts(self, problem: Model) -> bool:
        return self.count > 0

    def apply(self, problem: Model) -> Reduced[Model]:
        own, count = problem.tape, self.count
        copied = np.setdiff1d(np.arange(own.n_variables), self.shared)
        differs = own.depending_on(1 + copied) | own.following(self.n_unknown)
        order = np.concatenate([self.shared, np.tile(copied, count)])
        tape = Tape(len(order), count * own.n_parameters)
        # The new column of each old one, in each scenario.
        place = np.zeros((count, own.width), int)
        place[:, 1 + self.shared] = 1 + np.arange(len(self.shared))
        place[:, 1 + copied] = np.arange(1 + len(self.shared), 1 + len(order)).reshape(count, -1)
        params = np.arange(tape.width)[tape.parameters].reshape(count, -1)
        place[:, own.parameters] = np.where(differs[own.parameters], params, params[0])

        def spread(form: Form, repeated: np.ndarray) -> Form:
            """The rows that are common to all scenarios, and then each scenario's own."""
            parts = [
                (form[~repeated], place[0]),
                *zip([form[repeated]] * count, place, strict=True),
            ]
            return tape.stack(
                [
                    Form((f.data, to[f.indices], f.indptr), (f.shape[0], tape.width))
                    for f, to in parts
                ]
            )

        for node in own.nodes:
            repeated = differs[node.columns]
            forms = [
                spread(f, np.repeat(repeated, f.shape[0] // node.size)) for f in node.arguments
            ]
            common, start = int((~repeated).sum()), tape.width
            size = common + count * (node.size - common)
            tape.apply(node.operation, *forms, size=size, settings=node.settings)
            results = place[:, node.columns]
            results[:, ~repeated] = np.arange(start, start + common)
            results[:, repeated] = np.arange(start + common, tape.width).reshape(count, -1)
        cost = Form(np.full((1, count), 1 / count)) @ spread(problem.cost, np.ones(1, bool))
        rows = (problem.inequalities, problem.equalities)
        inequalities, equalities = (spread(part, reads(part, differs) > 0) for part in rows)
        domain = problem.lower[order], problem.upper[order], problem.integrality[order]
        model = Model(tape, cost, inequalities, equalities, *domain)
        return Reduced(model.compacted(), leading(len(self.shared)))
