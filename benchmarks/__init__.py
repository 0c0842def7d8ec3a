"""Measurements of quality, speed and memory. Run each as ``python -m benchmarks.NAME``.

Importing this package limits every numerical library to one thread.
"""

import os

for _variable in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
    os.environ[f"{_variable}_NUM_THREADS"] = "1"
