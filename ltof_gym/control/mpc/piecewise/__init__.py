"""Exact MPC for piecewise-linear plants, as a MILP or MIQP that is read from their formulas."""
