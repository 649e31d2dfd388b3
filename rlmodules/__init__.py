"""Reinforcement learning for reasoning language models. Importing this package does not import torch."""

from rlmodules.tasks import Task, make_task

__all__ = ["Task", "make_task"]
