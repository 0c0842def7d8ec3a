"""What a task is, and how good an answer is. Importing this registers the environments."""

import gymnasium
import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

for _name, _factory in {
    "Portfolio": "decision_tasks:portfolio",
    "NonconvexQP": "decision_tasks:nonconvex_qp",
    "ACOPF": "decision_tasks:acopf",
    "Building": "control_tasks:building",
}.items():
    gymnasium.register(
        f"ltof_gym/{_name}-v0",
        entry_point=f"ltof_gym.envs.{_factory}_env",
        vector_entry_point=f"ltof_gym.envs.{_factory}_vector_env",
    )
