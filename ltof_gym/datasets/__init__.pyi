from .acopf import make_acopf as make_acopf
from .combinatorial import make_knapsack as make_knapsack
from .combinatorial import make_shortest_path as make_shortest_path
from .nonconvex_qp import make_dc3_benchmark as make_dc3_benchmark
from .nonconvex_qp import make_nonconvex_qp as make_nonconvex_qp
from .portfolio import make_portfolio as make_portfolio
from .scenarios import make_scenarios as make_scenarios
from .series import read_series as read_series
