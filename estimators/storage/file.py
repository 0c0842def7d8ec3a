"""Saving and loading a fitted estimator as one safetensors file."""

import hashlib
import json
import os
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from sklearn.utils.validation import check_is_fitted

from estimators.storage.decoding import Decoder
from estimators.storage.encoding import Encoder
from estimators.storage.migrations import migrated
from ltof_gym._core.files import write_atomically

FORMAT = "ltof-gym"
#: The version of the file's layout. Each part has a version of its own; see `schema.Part`.
FORMAT_VERSION = 3


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, with its problem or plant, to one file.

    The file is safetensors with JSON metadata, and holds no code. A failure leaves any file
    already at `path` as it was.

    Parameters
    ----------
    estimator : estimator, Pipeline or Controller
    path : path-like
    """
    check_is_fitted(getattr(estimator, "policy", estimator))
    if hasattr(estimator, "cv_results_"):
        raise ValueError("A search holds its scorer and splits. Save its best_estimator_ instead.")
    encoder = Encoder()
    model = json.dumps(encoder.encode(estimator, type(estimator).__name__), separators=(",", ":"))
    try:
        Decoder(encoder.arrays, [estimator]).decode(json.loads(model))
    except ValueError as error:
        raise ValueError(f"The model was not saved, because it would not load: {error}") from error
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "model": model,
        "sha256": _checksum(model, encoder.arrays),
    }
    write_atomically(path, safetensors.numpy.save(encoder.arrays, metadata))


def load(path: str | os.PathLike[str], *objects: Any, **named_objects: Any) -> Any:
    """Read an estimator that `save` wrote. No code from the file is run.

    Parameters
    ----------
    path : path-like
    *objects, **named_objects
        Objects of your own classes that the model uses, such as ``problem=MyProblem()`` or your
        plant, network, method or rounding layer. A problem or plant must hold the numbers that
        the model was trained with. The others supply only their code.

    Returns
    -------
    estimator
        On the CPU, with the same predictions as when it was saved.
    """
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is truncated, or is not a saved model: {error}") from error
    model = metadata.get("model", "")
    if metadata.get("sha256") != _checksum(model, arrays):
        raise ValueError(f"{path} is damaged: its content does not match its checksum.")
    tree = json.loads(model)
    if int(metadata["format_version"]) < 3:
        tree = migrated(tree)
    return Decoder(arrays, [*objects, *named_objects.values()]).decode(tree)


def _check_format(path: str | os.PathLike[str], metadata: dict[str, str]) -> None:
    version = metadata.get("format_version", "")
    if metadata.get("format") != FORMAT or not version.isdecimal():
        raise ValueError(f"{path} is a safetensors file, but not a model saved by ltof-gym.")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this release reads "
            f"({FORMAT_VERSION}). Upgrade ltof-gym."
        )


def _checksum(model: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(model.encode())
    for key in sorted(arrays):
        digest.update(arrays[key].tobytes())
    return digest.hexdigest()
