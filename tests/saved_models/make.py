"""Write a small model of each kind, with inputs and predictions, for the current format version.

``python -m tests.saved_models.make`` adds the kinds that are missing, and never rewrites a file.
"""

from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from estimators import Controller, MPCPolicy, PlantIdentifier, save
from estimators.storage.file import FORMAT_VERSION
from tests.saved_models import control, decisions


def answers(model, X):
    """What a model of any kind makes of the rows `X`."""
    if isinstance(model, Controller):
        return np.array([model.step(row[:1]) for row in X])
    if isinstance(model, PlantIdentifier):
        return model.predict({"air": X[:, 0], "heat": X[:, 1]}, warmup=2)
    return model.predict(X)


def kinds():
    """Each kind's name, a function that builds it, and its rows."""
    for group in (*decisions.GROUPS, *control.GROUPS):
        for name, model, X, y in group():
            yield name, partial(model.fit, X, y), X
    heat, noise = np.random.default_rng(0).random((2, 100))
    log = np.column_stack([lfilter([0, 1], [1, -0.9], heat) + 0.01 * noise, heat])
    found = PlantIdentifier(["air"], ["heat"], order=1).fit({"air": log[:, 0], "heat": heat})
    yield "identifier", lambda: found, log
    system = found.make_system(Q=1, R=1, reference=1)
    yield "controller", lambda: Controller(MPCPolicy(system, 3).fit()), log


if __name__ == "__main__":
    folder = Path(__file__).parent / f"v{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    record = folder / "expected.npz"
    expected = dict(np.load(record)) if record.exists() else {}
    for name, build, X in kinds():
        if not (path := folder / f"{name}.safetensors").exists():
            save(model := build(), path)
            expected |= {f"{name} X": X[:4], f"{name} predicted": answers(model, X[:4])}
            np.savez_compressed(record, **expected)
