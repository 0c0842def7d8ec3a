from .acopf import ACOPF as ACOPF
from .base import Problem as Problem
from .checks import check_problem as check_problem
from .cvxpy_model import CvxpyProblem as CvxpyProblem
from .cvxpy_model import from_cvxpy as from_cvxpy
from .nonconvex_qp import NonconvexQP as NonconvexQP
from .portfolio import Portfolio as Portfolio
