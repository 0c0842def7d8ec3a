"""Problems translated from cvxpy models."""

from ltof_gym.problems.cvxpy_model.problem import CvxpyProblem
from ltof_gym.problems.cvxpy_model.translation import from_cvxpy

__all__ = ["CvxpyProblem", "from_cvxpy"]
