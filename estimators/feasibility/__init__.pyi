from .base import Feasibility as Feasibility
from .base import Layer as Layer
from .base import Outcome as Outcome
from .closed_form import Box as Box
from .closed_form import Completion as Completion
from .closed_form import Simplex as Simplex
from .closed_form import Unrestored as Unrestored
from .polytope import Polytope as Polytope
