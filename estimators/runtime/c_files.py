"""Exporting to C: a source file, its header and, for a controller, a self-test."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from estimators.runtime.c_controller import controller_files
from estimators.runtime.c_header import banner, enumeration, header
from estimators.runtime.c_source import C_TYPES, CFunction
from estimators.runtime.exportable import column_names, exact_program
from ltof_gym._core.files import write_atomically


def export_c(
    estimator: Any, path: str | os.PathLike[str], function: str = "predict", dtype: Any = "float64"
) -> None:
    """Write a fitted estimator or a `Controller` as C99, for embedded targets.

    The source needs only ``<math.h>`` and no heap. Don't compile it with ``-ffast-math``. A header
    of the same name declares its functions, and names the index of each input and output.

    An estimator becomes ``int predict(const double input[n], double output[m])``, which equals
    ``estimator.compile()``. A `Controller` becomes a state struct, ``predict_init`` and
    ``predict_step``, with a self-test in ``<name>_test.c``.

    Parameters
    ----------
    estimator : Controller, DPCPolicy, ImitationPolicy or LtOFRegressor
    path : path-like
        The source file, such as ``"heating.c"``.
    function : str, default="predict"
        The name of the C function, and the prefix of every other name.
    dtype : {"float64", "float32"}, default="float64"
        Use "float32" for a processor without double precision, such as a Cortex-M4. Large
        weight matrices then take 16 bits an entry, which moves each by 2e-5 of its row's largest.

    Raises
    ------
    ValueError
        If `predict` needs a step that plain C can't hold, such as a solver. It is named.
    """
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", function):
        raise ValueError(f"function must be a C identifier, not {function!r}.")
    if dtype not in ("float32", "float64", np.float32, np.float64):
        raise ValueError(f"dtype must be 'float32' or 'float64', not {dtype!r}.")
    path = Path(path)
    header_path = path.with_suffix(".h")
    if path == header_path:
        raise ValueError(f"path names the source file, and its header goes beside it. Not {path}.")
    code = CFunction(exact_program(estimator), dtype)
    if hasattr(estimator, "_closed_loop"):
        texts = controller_files(code, function, estimator._closed_loop(), header_path.name)
    else:
        texts = _function_files(code, function, column_names(estimator))
    paths = path, header_path, path.with_name(f"{path.stem}_test.c")
    for target, text in zip(paths, texts, strict=False):
        write_atomically(target, text.encode())


def _function_files(code: CFunction, name: str, columns: dict[str, list[str]]) -> tuple[str, ...]:
    real, inputs, outputs = C_TYPES[code.dtype.name], columns["inputs"], columns["outputs"]
    signature = f"int {name}(const {real} input[{len(inputs)}], {real} output[{len(outputs)}])"
    declarations = [
        enumeration(name, "input", inputs, columns.get("legend")),
        enumeration(name, "output", outputs),
        "/* Returns 0; -1 if an input is not finite; -2 if no output meets the constraints.\n"
        f" * Only 0 writes the output. */\n{signature};\n",
    ]
    source = f"{code.source}\n{signature}\n{{\n    return ltof_evaluate(input, output);\n}}\n"
    return banner(code) + source, header(code, name, declarations)
