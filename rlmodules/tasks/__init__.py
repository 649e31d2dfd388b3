from rlmodules.tasks.source import TASKS, Item, Source
from rlmodules.tasks.splits import Split
from rlmodules.tasks.task import Task, make_task

__all__ = ["TASKS", "Item", "Source", "Split", "Task", "make_task"]
