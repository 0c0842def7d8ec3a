"""`from_cvxpy`: from a cvxpy model to a `Problem`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ltof_gym.problems.cvxpy_model.model import Model
from ltof_gym.problems.cvxpy_model.tape import Form, reads
from ltof_gym.problems.translated.refusals import checked_problem, require_sizes
from ltof_gym.problems.translated.stages import StagedProblem


def from_cvxpy(
    cvxpy_problem: Any,
    parameters: Sequence[Any] | None = None,
    variables: Sequence[Any] | None = None,
    *,
    known: Sequence[Any] = (),
    recourse: Sequence[Any] | None = None,
    violation_price: float | None = None,
) -> StagedProblem:
    """Translate a cvxpy model, which is left untouched and is not needed afterwards.

    Parameters
    ----------
    cvxpy_problem : cvxpy.Problem
        It may be solved already, and need not be DPP.
    parameters : sequence of cvxpy.Parameter, optional
        What varies from row to row and must be estimated; by default every parameter that is not
        `known`. A row of `y` holds them, each flattened in C order. A parameter in neither list
        stands for its present value.
    variables : sequence of cvxpy.Variable, optional
        The order of the variables in a decision; by default ``cvxpy_problem.variables()``.
    known : sequence of cvxpy.Parameter, optional
        What varies from row to row but is known when deciding, such as today's stock or budget.
        They are the last columns of `X`, and follow the unknown ones in a whole row of parameters.
    recourse : sequence of cvxpy.Variable, optional
        The variables that are chosen once the parameters are known, such as sales, stock levels
        or a re-dispatch. They are continuous, and their best value has a closed form or solves a
        linear or convex quadratic program. With ``[]`` every variable is chosen beforehand. The
        default reads them from the model where it leaves no doubt. Otherwise an estimator that
        does not know the parameters raises an error that lists the candidates.
    violation_price : float, optional
        The cost of one unit of violation; see `Problem`.

    Returns
    -------
    StagedProblem
        A `CvxpyProblem` that knows its `recourse`.

    Raises
    ------
    ValueError
        For an unsupported atom, a parameter that is neither listed nor set, constraints that no
        decision can meet, or a model past the size limits.

    Examples
    --------
    >>> import cvxpy as cp
    >>> take = cp.Variable(3, boolean=True, name="take")
    >>> value = cp.Parameter(3, name="value")
    >>> problem = from_cvxpy(cp.Problem(cp.Maximize(value @ take), [cp.sum(take) <= 2]), [value])
    >>> problem.unpack(problem.solve([[3.0, 1.0, 2.0]]).x)
    {'take': array([[1., 0., 1.]])}
    """
    import cvxpy as cp

    from ltof_gym.problems.cvxpy_model import leaves

    if not isinstance(cvxpy_problem, cp.Problem):
        raise ValueError(f"Expected a cvxpy.Problem, not a {type(cvxpy_problem).__name__}.")
    present = cvxpy_problem.variables()
    variables = leaves.listed(
        present if variables is None else variables, cp.Variable, "variables", present
    )
    for missing in {id(v): v for v in present}.keys() - map(id, variables):
        name = next(v.name() for v in present if id(v) == missing)
        raise ValueError(f"variables must list every variable of the model, but lacks {name}.")
    implied = [c for variable in variables for c in leaves.implied_constraints(variable)]
    whole = cp.Problem(cvxpy_problem.objective, [*cvxpy_problem.constraints, *implied])
    present = whole.parameters()
    known = leaves.listed(known, cp.Parameter, "known", present)
    others = [parameter for parameter in present if all(parameter is not k for k in known)]
    parameters = leaves.listed(
        others if parameters is None else parameters, cp.Parameter, "parameters", present
    )
    for both in (parameter for parameter in parameters if any(parameter is k for k in known)):
        raise ValueError(f"{both.name()} is in both parameters and known. List it in one of them.")
    parameters += known
    require_sizes(*(sum(p.size for p in ps) for ps in (variables, parameters, whole.constraints)))
    maximize = isinstance(whole.objective, cp.Maximize)
    model = _translate(whole, variables, parameters, maximize)
    layout = leaves.layout(variables)
    if recourse is not None:
        names = dict(zip(map(id, variables), layout.shapes, strict=True))
        recourse = [
            names[id(v)] for v in leaves.listed(recourse, cp.Variable, "recourse", variables)
        ]
    return checked_problem(
        model,
        layout,
        leaves.layout(parameters),
        convex=whole.is_dcp(),
        n_known=sum(parameter.size for parameter in known),
        maximize=maximize,
        violation_price=violation_price,
        parameter_bounds=leaves.domain(parameters)[:2],
        recourse=recourse,
    )


def _translate(whole: Any, variables: list[Any], parameters: list[Any], maximize: bool) -> Model:
    from ltof_gym.problems.cvxpy_model.expressions import Translator
    from ltof_gym.problems.cvxpy_model.leaves import domain

    translator = Translator(variables, parameters)
    tape = translator.tape
    cost = translator.form(whole.objective.expr)
    rows: dict[bool, list[Form]] = {False: [], True: []}
    for constraint in whole.constraints:
        form, equal = translator.constraint(constraint)
        rows[equal].append(form)
    domains = tape.stack(translator.domains)
    # A domain that moves with the parameters is left to the atom, which is NaN outside it.
    rows[False].append(domains[reads(domains, tape.depending_on(tape.parameters)) == 0])
    model = Model(tape, cost, tape.stack(rows[False]), tape.stack(rows[True]), *domain(variables))
    return replace(model, cost=-cost if maximize else cost).simplified()
