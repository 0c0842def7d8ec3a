from .task import Task as Task
from .task import once_per_task as once_per_task
