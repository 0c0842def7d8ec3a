"""A convex model at one row of parameters, as a conic program with numbers near one.

Its variables are the columns of the tape that depend on ``x``. A solver's own scaling can't reach
inside a cone: a variance cap in money units holds numbers like 1e10, and the solver then calls a
wrong answer optimal. So each atom is given its arguments in units of their own size.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ltof_gym.problems.cvxpy_model.conic_atoms import Atom, conic_form
from ltof_gym.problems.cvxpy_model.formula import TapeFormula
from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.operations import degree
from ltof_gym.problems.cvxpy_model.tape import Form, Node, scaled, selection
from ltof_gym.solvers.equilibration import largest_terms, power_of_two, rescaled, row_sizes
from ltof_gym.solvers.equilibration import variable_units as linear_units
from ltof_gym.solvers.instance import Cones, Instance


class AffineRows(NamedTuple):
    """``matrix @ v + offset``."""

    matrix: Form
    offset: np.ndarray


class _Link(NamedTuple):
    """A node's results that vary: their `atom`, their `columns` in ``v``, and what they read."""

    operation: str
    atom: Atom
    columns: np.ndarray
    arguments: list[tuple[Form, Form]]
    #: For each row that the atom reads, which result reads it.
    readers: np.ndarray


class ConicProgram:
    """The parts of a model that all rows of parameters share."""

    def __init__(self, model: Model) -> None:
        tape = model.tape
        self.varies = tape.depending_on(tape.variables)
        self.fixed = TapeFormula(tape, selection(np.flatnonzero(~self.varies), tape.width))
        rows = tape.stack([model.inequalities, model.equalities])
        self.rows, self.n_inequalities = self._split(rows), model.inequalities.shape[0]
        # Squares that only the cost reads go into the Hessian, and their columns hold their roots.
        others = tape.stack([rows, *(form for node in tape.nodes for form in node.arguments)])
        alone, squared = ~tape.mask(others.indices), tape.mask([])
        self.links: list[_Link] = []
        for node in tape.nodes:
            results = self.varies[node.columns]
            if node.operation == "square":
                squared[node.columns] = results & alone[node.columns]
            self._link(node, squared[node.columns], "copy")
            self._link(node, results & ~squared[node.columns], node.operation)
        self.form = conic_form([link.atom for link in self.links])

        # Behind the tape's columns come cvxpy's auxiliary variables.
        self.n_variables, self.n_columns = tape.n_variables, int(self.varies.sum())
        taken = sum(len(link.readers) + len(link.columns) for link in self.links)
        self.size = self.n_columns + self.form.matrix.shape[1] - taken
        own = [*(link.columns for link in self.links), np.arange(self.n_columns, self.size)]
        self.own = selection(np.concatenate(own), self.size)
        weights = np.zeros((2, self.size))
        weights[:, : self.n_columns] = (model.cost.toarray() * [~squared, squared])[:, self.varies]
        free = (0, self.size - tape.n_variables)
        self.instance = Instance(
            sparse.csr_array(sparse.diags_array(2 * weights[1])),
            weights[0],
            (
                np.pad(model.lower, free, constant_values=-np.inf),
                np.pad(model.upper, free, constant_values=np.inf),
            ),
            self._widened(self.rows[0]),
            (np.zeros(0), np.zeros(0)),
            np.pad(model.integrality, free),
        )

    def at(self, params: np.ndarray) -> tuple[Instance, list[AffineRows]] | None:
        """The linear rows and each atom's arguments; `None` if these parameters give no number."""
        values = self.fixed(np.zeros((1, self.n_variables)), params[None])[0]
        if not np.isfinite(values).all():
            return None
        upper = -(self.rows[1] @ values)
        lower = np.where(np.arange(len(upper)) < self.n_inequalities, -np.inf, upper)
        arguments = [self._arguments(link, values) for link in self.links]
        return self.instance._replace(sides=(lower, upper)), arguments

    def units(
        self, linear: Instance, arguments: list[AffineRows], v: np.ndarray | None
    ) -> np.ndarray:
        """The likely size of each variable, from the rows and arguments, or from an answer `v`."""
        sizes = [row_sizes(linear.matrix, linear.sides, linear.integrality, v)]
        # A cap on a result says how large its arguments get.
        caps = _caps(linear.matrix, sizes[0], np.full(self.size, np.inf))
        for link, (matrix, offset) in zip(self.links[::-1], arguments[::-1], strict=True):
            power, size = _degree(link), row_sizes(matrix, (offset, offset), linear.integrality, v)
            if power is None and link.operation != "log":
                size = np.maximum(size, 1.0)
            elif power and v is None:
                capped = np.nan_to_num(caps[link.columns], posinf=0.0)[link.readers]
                size = np.maximum(size, np.power(capped, 1 / power, out=capped, where=capped > 0))
            caps = _caps(matrix, size, caps)
            sizes.append(size)
        matrices = [linear.matrix, *(argument.matrix for argument in arguments[::-1])]
        stacked = linear._replace(matrix=sparse.vstack(matrices, format="csr"))
        units = linear_units(stacked, np.concatenate(sizes), v)
        units[self.n_columns :] = 1.0
        for link, argument in zip(self.links, arguments, strict=True):
            units[link.columns] = _argument_sizes(link, argument, units) ** (_degree(link) or 0)
        return units

    def with_cones(
        self, linear: Instance, arguments: list[AffineRows], units: np.ndarray
    ) -> Instance:
        """The whole program, with each atom's numbers near one at these `units`."""
        divisors, shifts = [], []
        for link, argument in zip(self.links, arguments, strict=True):
            sizes = _argument_sizes(link, argument, units)
            divisors.append(sizes[link.readers])
            # log(a) = log(a / size) + log(size).
            shifts.append(-np.log(sizes) * (link.operation == "log"))
        factors = 1 / np.concatenate([*divisors, self.own @ units])
        offsets = [*(a.offset for a in arguments), *shifts, np.zeros(self.size - self.n_columns)]
        stacked = sparse.vstack([*(a.matrix for a in arguments), self.own], format="csr")
        form = self.form
        matrix = form.matrix @ rescaled(stacked, factors, np.ones(self.size))
        offset = form.offset - form.matrix @ (factors * np.concatenate(offsets))
        upper = offset[: form.n_linear]
        lower = np.where(np.arange(form.n_linear) < form.n_zero, upper, -np.inf)
        cones = Cones(matrix[form.n_linear :], offset[form.n_linear :], form.cones)
        return linear._replace(
            matrix=sparse.vstack([linear.matrix, matrix[: form.n_linear]], format="csr"),
            sides=(np.append(linear.sides[0], lower), np.append(linear.sides[1], upper)),
            conic=cones if form.cones else None,
        )

    def _split(self, form: Form) -> tuple[Form, Form]:
        return form[:, self.varies], form[:, ~self.varies]

    def _widened(self, form: Any) -> Form:
        return Form((form.data, form.indices, form.indptr), shape=(form.shape[0], self.size))

    def _link(self, node: Node, results: np.ndarray, operation: str) -> None:
        if not (size := int(results.sum())):
            return
        forms = [Form(form[:, : len(self.varies)]) for form in node.arguments_of(results)]
        name = {"product": "copy", "quad_form": "sum_squares"}.get(operation, operation)
        widths = [form.shape[0] // size for form in (forms if name == operation else forms[:1])]
        columns = np.cumsum(self.varies)[node.columns][results] - 1
        readers = np.concatenate([np.repeat(np.arange(size), width) for width in widths])
        atom = Atom(name, node.settings, size, tuple(widths))
        self.links.append(_Link(operation, atom, columns, [*map(self._split, forms)], readers))

    def _arguments(self, link: _Link, values: np.ndarray) -> AffineRows:
        parts = [AffineRows(varying, fixed @ values) for varying, fixed in link.arguments]
        (matrix, offset), other = parts[0], parts[-1]
        if link.operation == "product":
            # In each product one factor is free of x.
            matrix = scaled(matrix, other.offset) + scaled(other.matrix, offset)
            offset = offset * other.offset
        elif link.operation == "quad_form":
            weights = other.offset.reshape(link.atom.size, *link.atom.widths * 2)
            roots = sparse.block_diag([sparse.csr_array(_root(each)) for each in weights], "csr")
            matrix, offset = roots @ matrix, roots @ offset
        elif len(parts) > 1:
            matrix = sparse.vstack([part.matrix for part in parts], format="csr")
            offset = np.concatenate([part.offset for part in parts])
        return AffineRows(self._widened(matrix), offset)


def _degree(link: _Link) -> float | None:
    return degree(link.operation, link.atom.settings)


def _argument_sizes(link: _Link, argument: AffineRows, units: np.ndarray) -> np.ndarray:
    """For each result, the largest term that it reads; 1 where the atom has a scale of its own."""
    sizes = np.zeros(link.atom.size)
    if link.operation == "log" or _degree(link) is not None:
        terms = np.maximum(largest_terms(argument.matrix, units), np.abs(argument.offset))
        np.maximum.at(sizes, link.readers, terms)
    return power_of_two(sizes)


def _caps(matrix: Form, sizes: np.ndarray, caps: np.ndarray) -> np.ndarray:
    """`caps`, lowered to the value at which a variable alone fills a row of a known size."""
    rows = np.repeat(sizes, np.diff(matrix.indptr))
    known = (rows > 0) & (matrix.data != 0)
    np.minimum.at(caps, matrix.indices[known], rows[known] / np.abs(matrix.data[known]))
    return caps


def _root(matrix: np.ndarray) -> np.ndarray:
    """A factor of the nearest positive semidefinite matrix: an estimate need not be one."""
    sizes = power_of_two(np.sqrt(np.abs(np.diag(matrix))))
    values, vectors = np.linalg.eigh((matrix + matrix.T) / (2 * np.outer(sizes, sizes)))
    return (vectors * np.sqrt(np.maximum(values, 0.0))).T * sizes
