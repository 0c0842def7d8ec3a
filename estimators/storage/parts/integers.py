"""The saveable parts of the integer search and our compiled solvers."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from estimators.storage.schema import Fields, Part, Retired, changing

ROUNDED = "relaxation box rounding problem known placeholder applies integers order least most"
ROUTES = "estimators.feasibility.search.routes"
NATIVE = "ltof_gym.solvers.native"


def _rows(fields: Fields) -> Any:
    from estimators.feasibility.search.rows import Rows
    from ltof_gym.structure import as_sparse

    return Rows(**fields | {"matrix": as_sparse(fields["matrix"])})


def _pieces(fields: Fields) -> Any:
    from estimators.feasibility.search.pieces import Pieces

    return Pieces(**fields)


def _program(old: SimpleNamespace, cost: Any, pieces: list[Any], tolerance: float) -> Any:
    """The parametric program with the constraints of a released search program."""
    from estimators.feasibility.search.program import lay_out
    from ltof_gym.solvers.polyhedron import Polyhedron

    n, row = len(old.lower), np.arange(len(old.rows))
    equal, own = row < old.n_equalities, row < old.n_constraints
    rows = old.rows.select(equal, n), old.rows.select(own & ~equal, n)
    region = Polyhedron(old.lower, old.upper, old.tableau.integer[:n], *rows)
    return lay_out(region, cost, pieces, tolerance)


def _tableau(old: SimpleNamespace, cost: Any, tolerance: float) -> Any:
    """The tableau that searches as a released search program did."""
    from ltof_gym.solvers.native.tableau import Tableau

    tableau, own = object.__new__(Tableau), old.tableau
    program = _program(old, cost, old.pieces, tolerance).scaled(own.units)
    start = own.tableau[:0] if program.matrix_varies else own.tableau
    order = np.append(own.nonbasic, own.basic)
    vars(tableau).update(program=program, far=own.far, nudge=own.nudge, start=start, order=order)
    tableau.reoptimizes = False
    return tableau


def _with_tableau(fields: Fields) -> Fields:
    from estimators.feasibility.integer import no_cost

    old, tolerance = fields["program"], fields["problem"].tolerance
    tableau = old and _tableau(old, no_cost(len(old.lower), old.rows.slope.shape[1]), tolerance)
    return changing(add={"tableau": tableau, "resolver": None}, drop="program")(fields)


def _with_routes(fields: Fields) -> Fields:
    from estimators.feasibility.search.routes import Branching, Solving

    old, cost, tolerance = fields["program"], fields["cost"], fields["problem"].tolerance
    # The first pieces were the tangents of a quadratic cost.
    exact = _program(old, cost, old.pieces[cost.hessian is not None :], tolerance)
    route = Branching(_tableau(old, cost, tolerance), fields["budget"])
    routes = {"route": route, "fallback": Solving(exact, 0.0, 0.0)}
    return changing(rename={"budget_is_set": "is_set"}, add=routes, drop="program cost budget")(
        fields
    )


PARTS: list[Part | Retired] = [
    Part("integer_repair", "estimators.feasibility.integer:Repair"),
    Part(
        "integer_repair_layer",
        "estimators.feasibility.integer:RepairLayer",
        f"{ROUNDED} centre scale exact tableau resolver",
        (_with_tableau,),
    ),
    Part("search", "estimators.feasibility.search.layer:Search", "budget"),
    Part(
        "search_layer",
        "estimators.feasibility.search.layer:SearchLayer",
        f"{ROUNDED} centre scale route fallback is_set",
        (_with_routes,),
    ),
    Retired("search_pieces", _pieces),
    Retired("search_program"),
    Retired("search_rows", _rows),
    Retired("tableau"),
    Part("resolver", "estimators.feasibility.search.nonlinear:Resolver", "problem gap"),
    Part("branching_route", f"{ROUTES}:Branching", "tableau budget"),
    Part("diving_route", f"{ROUTES}:Diving", "bases share neighborhoods upward gap"),
    Part("solving_route", f"{ROUTES}:Solving", "program gap size share start nodes seconds"),
    Part("polished_route", f"{ROUTES}:Polished", "route program given_integers"),
    Part(
        "parametric_program",
        f"{NATIVE}.parametric:ParametricProgram",
        "pattern integer constant slope floors hessian units n_constraints tolerance",
    ),
    Part(
        "parametric_tableau",
        f"{NATIVE}.tableau:Tableau",
        "program far reoptimizes nudge start order",
    ),
    Part("neighborhoods", f"{NATIVE}.neighborhoods:Neighborhoods", "program size budget far"),
    Part("bases", "ltof_gym.solvers.diving:Bases", "program weights places statuses"),
    Part(
        "polyhedron",
        "ltof_gym.solvers.polyhedron:Polyhedron",
        "lower upper integrality equalities inequalities",
    ),
    Part("guided", "estimators.methods.guided:Guided"),
    Part("rounded_network", "estimators.methods.rounded:RoundedNetwork", "relaxed correction"),
    Part("rounded", "estimators.methods.rounded:Rounded"),
    Part(
        "faces",
        "ltof_gym.solvers.native.active_set:Faces",
        "matrix offset slope gram moves tolerance rank",
    ),
    Part(
        "few_rows",
        "ltof_gym.solvers.native.few_rows:FewRows",
        "matrix n_equalities offset slope scale bounds tolerance",
    ),
    Part("linear_constraints", "ltof_gym.structure:LinearConstraints", "matrix offset slope"),
    Part("quadratic_cost", "ltof_gym.structure:QuadraticCost", "hessian offset slope"),
]
