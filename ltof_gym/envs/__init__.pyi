from .control import ControlEnv as ControlEnv
from .control_vector import ControlVectorEnv as ControlVectorEnv
from .decision import DecisionEnv as DecisionEnv
from .decision import DecisionVectorEnv as DecisionVectorEnv
from .hybrid import HybridActions as HybridActions
