"""How an episode unfolds. Environments speak text, and know nothing of tokens."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from rlmodules.episodes import Message, Score


class Environment(ABC):
    """One episode of one problem."""

    @abstractmethod
    def start(self) -> list[Message]:
        """The messages that the model reads before its first turn."""

    @abstractmethod
    def step(self, reply: str) -> str | Score:
        """Take the model's reply, without its thinking. Return the next user message, or the score to end."""

    def cut_short(self) -> Score:
        """The score of an episode whose next turn does not fit in the model's context."""
        return Score()


class SingleTurn(Environment):
    def __init__(self, prompt: list[Message], score: Callable[[str], Score]) -> None:
        self.prompt, self.score = prompt, score

    def start(self) -> list[Message]:
        return self.prompt

    def step(self, reply: str) -> Score:
        return self.score(reply)
