"""The program that an exported file must compute."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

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
    check_is_fitted(estimator)
    try:
        return trace(estimator._exact_module(), estimator.n_features_in_)
    except UntraceableError as error:
        raise ValueError(f"This {name}'s network can't be exported, because {error}.") from error


def column_names(estimator: Any) -> dict[str, list[str]]:
    """The names of the input and output columns, where the estimator knows them."""
    names = {"inputs": getattr(estimator, "feature_names_in_", None), "outputs": None}
    if hasattr(estimator, "get_feature_names_out"):
        names["outputs"] = estimator.get_feature_names_out()
    return {side: list(map(str, found)) for side, found in names.items() if found is not None}
