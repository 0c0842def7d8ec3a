"""The saveable parts of problems."""

from collections.abc import Callable
from dataclasses import replace

from estimators.storage.schema import Fields, Part, Retired

MODEL, TRANSLATED = "ltof_gym.problems.cvxpy_model", "ltof_gym.problems.translated"
SETTINGS = "tolerance? n_starts? time_limit? gap? max_nodes?"
CVXPY = "model variables parameters convex n_known? maximize violation_price parameter_bounds"


def _keeping(names: str) -> Callable[[Fields], Fields]:
    """The upgrade from a problem's attributes to those among them that build it."""
    kept = f"{names} {SETTINGS}".replace("?", "").split()
    return lambda fields: {name: fields[name] for name in kept if name in fields}


def _with_own_bounds(fields: Fields) -> Fields:
    """Bounds that were narrowed for training stood beside the model, and now stand in it."""
    return fields | {
        "model": replace(fields["model"], lower=fields["lower"], upper=fields["upper"])
    }


def _staged(fields: Fields) -> Fields:
    return _keeping(CVXPY)(_with_own_bounds(fields)) | {"recourse": fields["declared_recourse"]}


def _first_stage(fields: Fields) -> Fields:
    """Recourse was guessed more freely, so the guess that the model was trained on is declared."""
    whole, chosen = fields["whole"], fields["variables"].shapes
    if whole.declared_recourse is None:
        rest = [name for name in whole.variables.shapes if name not in chosen]
        object.__setattr__(whole, "declared_recourse", rest)
    return {"whole": whole, "model": _with_own_bounds(fields)["model"]}


def _portfolio(fields: Fields) -> Fields:
    names = fields["variable_names"]
    assets = names if names == fields["parameter_names"] else None
    return _keeping("covariance risk_aversion")(fields) | {"assets": assets}


PARTS: list[Part | Retired] = [
    Retired("tape_formula"),
    Part("cvxpy_layout", f"{MODEL}.layout:Layout", "shapes"),
    Part(
        "cvxpy_model",
        f"{MODEL}.model:Model",
        "tape cost inequalities equalities lower upper integrality",
    ),
    Part("tape_node", f"{MODEL}.tape:Node", "operation arguments size settings start"),
    Part("tape", f"{MODEL}.tape:Tape", "n_variables n_parameters nodes"),
    Part("model_problem", f"{TRANSLATED}.problem:CvxpyProblem", f"{CVXPY} {SETTINGS}", built=True),
    Part(
        "cvxpy_problem",
        f"{TRANSLATED}.stages:StagedProblem",
        f"{CVXPY} recourse {SETTINGS}",
        (_staged,),
        built=True,
    ),
    Part(
        "first_stage", f"{TRANSLATED}.stages:FirstStage", "whole model", (_first_stage,), built=True
    ),
    Part(
        "solved_first_stage",
        f"{TRANSLATED}.solved_recourse:SolvedFirstStage",
        "whole own second prices",
        built=True,
    ),
    Part(
        "second_stage",
        "ltof_gym.problems.second_stage.stage:SecondStage",
        "model first n_unknown convex",
        built=True,
    ),
    Part(
        "nonconvex_qp",
        "ltof_gym.problems.nonconvex_qp:NonconvexQP",
        f"Q A b G h zeta {SETTINGS}",
        (_keeping("Q A b G h zeta"),),
        built=True,
    ),
    Part(
        "portfolio",
        "ltof_gym.problems.portfolio:Portfolio",
        f"covariance risk_aversion assets {SETTINGS}",
        (_portfolio,),
        built=True,
    ),
]
