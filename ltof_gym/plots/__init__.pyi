from .closed_loop import plot_closed_loop as plot_closed_loop
