"""Recourse that needs an optimization of its own: a linear or convex quadratic program."""
