"""What is particular to one task: how a problem is made, and how an answer is judged."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from rlmodules.envs import Environment, SingleTurn
from rlmodules.episodes import Problem
from rlmodules.registry import Registry


class Source(ABC):
    """The problems of one level. The constructor takes the level's options as keyword arguments."""

    instruction: ClassVar[str] = "Put the final answer between <answer> and </answer>."
    default_levels: ClassVar[list[dict[str, Any]]] = [{}]
    examples: ClassVar[list[dict[str, Any]]] = []
    """Chosen worked examples, in the form that `generate` returns. More are drawn when a prompt asks for more."""

    @abstractmethod
    def generate(self, seed: int) -> dict[str, Any] | None:
        """`question`, `answer` and `metadata`, the same for the same seed. None if this seed gives no problem."""

    @abstractmethod
    def verify(self, answer: str, problem: Problem) -> float | None:
        """1.0 if the extracted answer is correct."""

    def content(self, problem: Problem) -> object:
        """What makes two problems the same one, whatever their wording. It decides the split."""
        return problem.question

    def thinking(self, problem: Problem) -> str:
        """The reasoning shown when `problem` is a worked example."""
        return ""

    def environment(self, problem: Problem, single_turn: SingleTurn) -> Environment:
        """Override this to play a problem over several turns."""
        return single_turn


TASKS: Registry[type[Source]] = Registry("task")
