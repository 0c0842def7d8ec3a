"""The program that an exported file must compute, and the names of its columns."""

from typing import Any

from estimators._validation import input_names
from estimators.runtime.program import Program, UntraceableError
from estimators.runtime.tracing import trace


def exact_program(estimator: Any) -> Program:
    """The program that equals ``estimator.predict``, or an error that names what prevents one."""
    name = type(estimator).__name__
    if not hasattr(estimator, "_exact_module"):
        raise ValueError(
            f"{name} can't be exported: only a neural estimator of this library that predicts "
            "without a solver can. Those scale their own inputs, so they need no Pipeline."
        )
    module = estimator._exact_module()
    try:
        return trace(module, estimator.n_features_in_, getattr(module, "may_be_missing", ()))
    except UntraceableError as error:
        raise ValueError(f"This {name}'s network can't be exported, because {error}.") from error


def column_names(estimator: Any) -> dict[str, list[str]]:
    """The "inputs" and "outputs", and a "legend" where labels or dates stand as numbers."""
    inputs = input_names(estimator) or [f"x{index}" for index in range(estimator.n_features_in_)]
    is_policy = hasattr(estimator, "system_")
    outputs = estimator.system_.action_names if is_policy else estimator.get_feature_names_out()
    names = {"inputs": list(map(str, inputs)), "outputs": list(map(str, outputs))}
    legend: list[str] = getattr(estimator, "_export_legend", list)()
    return names | ({"legend": legend} if any(legend) else {})
