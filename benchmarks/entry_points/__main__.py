"""Time each public entry point on each task. Prints a Markdown table."""

import argparse
import subprocess
import sys
from functools import partial

from benchmarks.entry_points import control, decisions
from benchmarks.entry_points.harness import HEADER, Case


def imports() -> None:
    def run(statement: str) -> None:
        subprocess.run([sys.executable, "-c", statement], check=True)

    for ours, theirs in [
        ("import ltof_gym", "import gymnasium"),
        ("from estimators import LtOFRegressor, DPCPolicy", "import skorch"),
    ]:
        Case("import", "").record(
            f"`{ours}`", partial(run, ours), peer=(f"`{theirs}`", partial(run, theirs))
        )


TASKS = {"import": imports, **decisions.TASKS, **control.TASKS}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of {', '.join(TASKS)}; by default all")
    names = parser.parse_args().tasks or TASKS
    print(HEADER)
    for name in names:
        TASKS[name]()
