"""How an episode unfolds. Environments speak text, and know nothing of tokens."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from rlmodules.episodes import Message, Problem, Score
from rlmodules.errors import ConfigError
from rlmodules.registry import Registry


class Prompter(Protocol):
    def __call__(
        self,
        how_to_answer: str | None = None,
        reply_with: Callable[[str], str] | None = None,
        question: str | None = None,
    ) -> list[Message]:
        """The task's prompt. An environment that takes answers in its own way says how, and shows it in examples."""


@dataclass
class Brief:
    """What a task hands to the environment of one episode."""

    problem: Problem
    prompt: Prompter
    extract: Callable[[str], str | None]
    """From a reply to its answer, as in a single turn."""
    judge: Callable[[str | None], Score]
    """From an answer, or the lack of one, to its score."""
    max_turns: int
    seed: int
    """For the environment's own draws. It differs between the episodes of a group."""


class Environment(ABC):
    """One episode of one problem. The steps of different episodes run side by side, in threads."""

    @abstractmethod
    def start(self) -> list[Message]:
        """The messages that the model reads before its first turn."""

    @abstractmethod
    def step(self, reply: str) -> str | Score:
        """Take the model's reply, without its thinking. Return the next user message, or the score to end."""

    def cut_short(self) -> Score:
        """The score of an episode whose next turn does not fit in the model's context."""
        return Score()

    def close(self) -> None:  # noqa: B027
        """Called once, however the episode ends."""


class SingleTurn(Environment):
    def __init__(self, brief: Brief) -> None:
        self.brief = brief

    def start(self) -> list[Message]:
        return self.brief.prompt()

    def step(self, reply: str) -> Score:
        return self.brief.judge(self.brief.extract(reply))


class Cue(NamedTuple):
    """Whose turn it is, and what they read first: a whole prompt, or in later turns one user message."""

    player: int
    messages: list[Message]


class Match(ABC):
    """Like an environment, but the model may play several players. Each one's turns are an episode of their own."""

    @abstractmethod
    def start(self) -> Cue: ...

    @abstractmethod
    def step(self, reply: str) -> Cue | dict[int, Score]:
        """The next cue, or the score of every player who had a turn."""

    @abstractmethod
    def cut_short(self) -> dict[int, Score]:
        """The scores when the last cue does not fit in the model's context, and so gets no reply."""

    def close(self) -> None:  # noqa: B027
        """Called once, however the match ends."""


class Solo(Match):
    """An environment as a match of one player."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment

    def start(self) -> Cue:
        return Cue(0, self.environment.start())

    def step(self, reply: str) -> Cue | dict[int, Score]:
        outcome = self.environment.step(reply)
        if not isinstance(outcome, str | Score):
            raise ConfigError(
                f"{type(self.environment).__name__}.step must return text or a Score, not {outcome!r:.80}."
            )
        return {0: outcome} if isinstance(outcome, Score) else Cue(0, [{"role": "user", "content": outcome}])

    def cut_short(self) -> dict[int, Score]:
        return {0: self.environment.cut_short()}

    def close(self) -> None:
        self.environment.close()


ENVIRONMENTS: Registry[Callable[..., Environment | Match]] = Registry("environment", package="rlmodules.envs")
"""Each is called with a brief and `data.task.environment_options`."""
