from .base import DecisionLearner as DecisionLearner
from .base import Method as Method
from .direct import Direct as Direct
from .power_flow import SelfLabelled as SelfLabelled
from .guided import Guided as Guided
from .rounded import Rounded as Rounded
