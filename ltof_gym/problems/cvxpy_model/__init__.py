"""A model as plain data: a tape of expressions, its translation from cvxpy, and its solver."""
