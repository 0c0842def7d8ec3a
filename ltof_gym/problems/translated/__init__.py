"""Problems read from cvxpy models and from MPS or LP files."""
