import ctypes
import shutil
import subprocess

import numpy as np
import pytest


@pytest.fixture(scope="session")
def load_c(tmp_path_factory):
    """Compiles strict C99, and gives its functions as maps from one row to one row."""
    if not shutil.which("cc"):
        pytest.skip("no C compiler")

    def load(*sources):
        library = tmp_path_factory.mktemp("c") / "model.so"
        flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, *sources, "-o", library, "-lm"], check=True)
        functions = ctypes.CDLL(str(library))

        def call(name, row, width):
            row, result = np.array(row, dtype=float), np.empty(width)
            return None if functions[name](row.ctypes, result.ctypes) else result

        return call

    return load
