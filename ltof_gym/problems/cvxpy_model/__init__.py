"""Problems translated from cvxpy models."""

from .problem import CvxpyProblem
from .translation import from_cvxpy

__all__ = ["CvxpyProblem", "from_cvxpy"]
