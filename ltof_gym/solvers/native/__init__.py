"""Our compiled solvers, for problems so small that a library's call would cost more."""
