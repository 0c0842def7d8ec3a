from .closed_loop import plot_closed_loop as plot_closed_loop
from .free_run import plot_free_run as plot_free_run
from .operating_point import plot_operating_point as plot_operating_point
from .regret import plot_regret as plot_regret
from .tradeoff import plot_tradeoff as plot_tradeoff
from .training import plot_training as plot_training
