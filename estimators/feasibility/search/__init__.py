"""A small simplex method and branch and bound, for linear and mixed-integer decisions."""
