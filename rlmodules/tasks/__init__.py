from rlmodules.tasks import countdown  # noqa: F401  (registers itself)
from rlmodules.tasks.source import TASKS, Source
from rlmodules.tasks.task import Split, Task, make_task

__all__ = ["TASKS", "Source", "Split", "Task", "make_task"]
