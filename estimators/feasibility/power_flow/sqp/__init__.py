"""Sequential quadratic programming over the set-points, with a learned Hessian."""
