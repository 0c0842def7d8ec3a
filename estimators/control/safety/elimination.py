"""Fourier-Motzkin elimination for inequalities whose right-hand side is known only later."""

import numpy as np

MAX_ROWS = 2_000


def eliminate(matrix: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]] | None:
    """Combinations of the rows of ``matrix @ u <= r`` that solve it for any `r`.

    Returns
    -------
    checks : ndarray
        A solution exists exactly if ``checks @ r >= 0``.
    steps : list of ndarray
        In ``steps[k] @ (r - matrix @ u) >= 0``, ``u[k]`` has the coefficient 1 or -1 and no later
        entry appears. Any ``u[k]`` that meets these leaves a solution for the later entries.

    The result is None if it would take more than `MAX_ROWS` rows.
    """
    rows = np.eye(len(matrix))
    steps: list[np.ndarray] = []
    for done, column in enumerate(reversed(range(matrix.shape[1])), 1):
        slope = rows @ matrix[:, column]
        slope[np.abs(slope) <= 1e-12 * (rows @ np.abs(matrix[:, column]))] = 0.0
        above, below = (rows[side] / np.abs(slope[side, None]) for side in (slope > 0, slope < 0))
        steps.insert(0, np.vstack([above, below]))
        # Chernikov's rule: a combination of more rows than this follows from the others.
        shared = (above > 0).astype(float) @ (below > 0).T
        sizes = (above > 0).sum(1)[:, None] + (below > 0).sum(1) - shared
        first, second = np.nonzero(sizes <= done + 1)
        if len(first) + (slope == 0).sum() > MAX_ROWS:
            return None
        rows = np.vstack([rows[slope == 0], above[first] + below[second]])
        rows /= rows.sum(1, keepdims=True)
    return rows, steps
