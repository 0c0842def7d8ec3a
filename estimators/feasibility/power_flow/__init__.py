"""Repairing set-points on a power grid by sequential quadratic programming."""
