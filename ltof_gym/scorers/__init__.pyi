from .control import make_suboptimality_scorer as make_suboptimality_scorer
from .regret import make_regret_scorer as make_regret_scorer
