from .acopf import ACOPF as ACOPF
from .base import Problem as Problem
from .checks import check_problem as check_problem
from .nonconvex_qp import NonconvexQP as NonconvexQP
from .portfolio import Portfolio as Portfolio
from .translated.cvxpy_reader import from_cvxpy as from_cvxpy
from .translated.mps_reader import from_mps as from_mps
from .translated.problem import CvxpyProblem as CvxpyProblem
