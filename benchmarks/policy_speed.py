"""The policy's step beside DAQP and NeuroMANCER, and how its fit time grows."""

import argparse
import ctypes
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.measure import report, seconds_per_call
from estimators import DPCPolicy, MPCPolicy, export_c
from ltof_gym import simulate
from ltof_gym.datasets import make_scenarios
from ltof_gym.systems import building

HORIZON = 30
C_LOOP = """
void each_row(const double *rows, double *actions, int n, int width, int n_actions) {
    for (int i = 0; i < n; i++) predict(rows + i * width, actions + i * n_actions);
}
"""


def closed_loop_rows(step: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Successive observations, as a warm-started solver likes them."""
    rows, loads = [], building().sample_signals(2400, np.random.default_rng(1))

    def recording(row: np.ndarray) -> np.ndarray:
        rows.append(row)
        return step(row)

    simulate(building(), recording, loads, [4.2, 1.8], horizon=HORIZON)
    return np.array(rows)


def microseconds(step: Callable[[Any], Any], rows: Sequence[Any]) -> float:
    return 1e6 * seconds_per_call(lambda: [step(row) for row in rows], 1.0) / len(rows)


def in_c(policy: DPCPolicy, rows: np.ndarray) -> tuple[float, float]:
    """The microseconds of one step inside a C loop, and the kilobytes of its constants."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "policy.c"), Path(folder, "policy.so")
        export_c(policy, source)
        source.write_text(source.read_text() + C_LOOP)
        flags = ["-std=c99", "-O3", "-march=native", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
        each_row, actions = ctypes.CDLL(str(library)).each_row, np.empty((len(rows), 3))
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (rows, actions)]
        seconds = seconds_per_call(lambda: each_row(*pointers, *rows.shape, 3), 1.0)
        np.testing.assert_allclose(actions, policy.predict(rows), atol=1e-9)
        stored = re.findall(r"(\d+) bytes\W+of constants", source.read_text())[0]
    return 1e6 * seconds / len(rows), int(stored) / 1000


def in_neuromancer(rows: np.ndarray) -> dict[str, float]:
    """The microseconds of a bare policy node, given tensors. Weights don't affect the time."""
    from neuromancer.modules.blocks import MLP
    from neuromancer.system import Node

    from estimators.control.training.paper import WIDTH, PaperNetwork
    from estimators.rounding import as_rounding

    paper = PaperNetwork(building(), HORIZON, (WIDTH,) * 3, as_rounding("sigmoid")).eval()
    small = MLP(rows.shape[1], 3, hsizes=[64, 64], nonlin=torch.nn.ReLU, linear_map=torch.nn.Linear)
    inputs = [{"observation": torch.tensor(row[None], dtype=torch.float32)} for row in rows[:300]]
    with torch.inference_mode():
        return {
            name: microseconds(Node(network, ["observation"], ["action"]), inputs)
            for name, network in (("the paper's network", paper.propose), ("a 64 x 64 MLP", small))
        }


def step_times(epochs: int | None) -> None:
    system = building()
    policy = DPCPolicy(system, HORIZON, epochs=epochs, random_state=0)
    policy.fit(*make_scenarios(system, HORIZON, random_state=0))
    mpc: Any = MPCPolicy(system, HORIZON, relax=True).fit().compile()
    relaxation = mpc._planner().planner

    def solver(row: np.ndarray) -> Any:
        """One warm relaxed QP: the least that any MPC must do."""
        return relaxation(mpc.program.parameters(row))

    rows = closed_loop_rows(policy.compile())
    cases: list[Any] = [(solver, closed_loop_rows(mpc)), (policy.compile(), rows)]
    cases.append((policy.predict, rows[:, None]))
    # They take turns, so that a busy spell slows them alike.
    rounds = [[microseconds(step, list(inputs)) for step, inputs in cases] for _ in range(3)]
    daqp, compiled, predict = np.min(rounds, axis=0)
    print(f"warm DAQP {daqp:.1f} us, compile() {compiled:.2f} us, predict {predict:.1f} us")
    report("warm DAQP over compile()", daqp / compiled, at_least=4)
    if shutil.which("cc"):
        native, kilobytes = in_c(policy, rows)
        print(f"C {native:.2f} us")
        report("warm DAQP over C", daqp / native, at_least=10)
        report("kB of constants in C", kilobytes, at_most=64)
    else:
        print("No C compiler was found, so the C controller was not timed.")
    try:
        peers = in_neuromancer(rows)
    except ImportError as error:
        print(f"NeuroMANCER was not timed: {error}")
        return
    for name, time in peers.items():
        report(f"NeuroMANCER with {name} ({time:.0f} us) over predict", time / predict, at_least=2)


def fit_times() -> None:
    """Short fits with equally many updates. Linear growth is 4x, and a tenth is left for noise."""
    system = building()

    def seconds(horizon: int, rollout_steps: int) -> float:
        X, y = make_scenarios(system, horizon, random_state=0)
        policy = DPCPolicy(system, horizon, epochs=2, rollout_steps=rollout_steps, random_state=0)
        return policy.fit(X, y).fit_seconds_

    seconds(5, 2)
    base = seconds(30, 16)
    report("fit time at horizon 120 over 30", seconds(120, 16) / base, at_most=4.4)
    report("fit time with rollouts of 64 over 16", seconds(30, 64) / base, at_most=4.4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, help="fewer than the default, for a quick look")
    step_times(parser.parse_args().epochs)
    fit_times()


if __name__ == "__main__":
    main()
