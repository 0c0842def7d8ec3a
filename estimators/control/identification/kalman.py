"""The recursions over a log's steps."""

import numpy as np

from ltof_gym._core.compiled import compiled, dot


@compiled
def linear_response(A: np.ndarray, forcing: np.ndarray) -> np.ndarray:
    """``x[t + 1] = A x[t] + forcing[t]`` from ``x[0] = 0``, of shape (steps, n)."""
    x = np.zeros(forcing.shape)
    for t in range(len(x) - 1):
        for i in range(len(A)):
            total = forcing[t, i]
            for j in range(len(A)):
                total += A[i, j] * x[t, j]
            x[t + 1, i] = total
    return x


@compiled
def kalman_filter(
    A: np.ndarray, C: np.ndarray, Q: np.ndarray, R: np.ndarray, prior: np.ndarray,
    readings: np.ndarray, restarts: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """The time-varying Kalman filter of ``x' = A x + w`` and ``readings = C x + v``.

    `Q` (n, n) is the covariance of w, and `R` (p,) the variances of v. The covariance of x is
    `prior` at each step that `restarts` marks. A reading of NaN is passed over. Returns the
    estimate after each step's readings, of shape (steps, n).
    """
    n = len(A)
    estimates, x, cross = np.empty((len(readings), n)), np.zeros(n), np.empty(n)
    P, half = np.empty((n, n)), np.empty((n, n))
    for t in range(len(readings)):
        for i in range(n if restarts[t] else 0):
            for j in range(n):
                P[i, j] = prior[i, j]
        for sensor in range(len(C)):
            if readings[t, sensor] == readings[t, sensor]:
                for i in range(n):
                    cross[i] = dot(P[i], C[sensor])
                variance = dot(cross, C[sensor]) + R[sensor]
                innovation = readings[t, sensor] - dot(x, C[sensor])
                for i in range(n):
                    gain = cross[i] / variance
                    x[i] += gain * innovation
                    for j in range(n):
                        P[i, j] -= gain * cross[j]
        for i in range(n):
            estimates[t, i] = x[i]
        for i in range(n):
            total = 0.0
            for j in range(n):
                total += A[i, j] * estimates[t, j]
                entry = 0.0
                for k in range(n):
                    entry += A[i, k] * P[j, k]
                half[i, j] = entry
            x[i] = total
        for i in range(n):
            for j in range(i + 1):
                entry = Q[i, j]
                for k in range(n):
                    entry += half[i, k] * A[j, k]
                P[i, j] = P[j, i] = entry
    return estimates
