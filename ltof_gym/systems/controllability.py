"""Whether a plant's inputs reach its growing modes."""

import numpy as np


def unreachable_mode(A: np.ndarray, B: np.ndarray) -> tuple[float, int] | None:
    """The fastest-growing mode that no input reaches, by the Popov-Belevitch-Hautus test.

    A mode of ``x' = A x + B a`` is out of reach where ``[A - pole I, B]`` loses rank. The matrices
    must be free of units. The result is the mode's growth in a step and the state that holds most
    of it, or None if every growing mode is reached.
    """
    poles = np.linalg.eigvals(A)
    for pole in sorted(poles[np.abs(poles) > 1 + 1e-9], key=abs, reverse=True):
        left, sizes, _ = np.linalg.svd(np.hstack([A - pole * np.eye(len(A)), B]))
        if sizes[-1] < 1e-9 * max(sizes[0], 1.0):
            return float(abs(pole)), int(np.abs(left[:, -1]).argmax())
    return None
