"""Importing a library that comes with an optional extra."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or raise an error that gives the install command."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module.partition('.')[0]}, from the '{extra}' extra. "
            f'In your clone of ltof-gym, run: pip install ".[{extra}]"'
        ) from error
