"""What is particular to one task: how a problem is made, and how an answer is judged."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from rlmodules.envs import Brief, Environment, Match, SingleTurn
from rlmodules.episodes import Problem
from rlmodules.registry import Registry, defaults_of
from rlmodules.rewards.answers import ANSWER_CLOSE, ANSWER_OPEN, extract_answer

Item = dict[str, Any]
"""A problem's `question`, `answer` and `metadata`."""


class Source(ABC):
    """The problems of one level.

    The constructor takes the level's options as keyword arguments, with `path` and `test_path` if they are set.
    It runs again in every worker, so it reads no rows. A source defines either `generate` or `rows`.
    """

    instruction: str = ""
    """Comes before the first question. It says what an answer looks like, but not where to put it."""
    how_to_answer: str = f"Put the final answer between {ANSWER_OPEN} and {ANSWER_CLOSE}."
    """Follows the instruction, unless the environment takes answers in another way."""
    examples: Sequence[Item] = ()
    """Chosen worked examples. More are drawn when a prompt asks for more."""
    isolated: ClassVar[bool] = True
    """Whether `generate` and `verify` run in the verifier pool. If not, they must be bounded and thread-safe."""
    has_answers: ClassVar[bool] = True
    """If not, only its own environment can judge it, as with a game."""

    @classmethod
    def default_levels(cls, options: dict[str, Any]) -> list[dict[str, Any]]:
        """The levels when the config gives none. `options` are those of every level."""
        return [{}]

    @classmethod
    def default_test_levels(cls, options: dict[str, Any]) -> list[dict[str, Any]]:
        """The held-out levels that go with `default_levels`."""
        return []

    @classmethod
    def covers(cls, test_level: dict[str, Any], level: dict[str, Any]) -> bool:
        """Whether a test level holds all of a level, which then must not be trained on."""
        defaults = cls.default_options()
        return defaults | test_level == defaults | level

    @classmethod
    def default_options(cls) -> dict[str, Any]:
        return defaults_of(cls)

    def generate(self, seed: int) -> Item | None:
        """The same for the same 63-bit seed. None if this seed gives no problem."""
        raise NotImplementedError(f"{type(self).__name__} defines neither generate nor rows.")

    def rows(self) -> Sequence[Item] | None:
        """All problems, in order, if they are listed and not generated."""
        return None

    def test_rows(self) -> Sequence[Item] | None:
        """The test problems, if they are published apart. Otherwise some of `rows` are set aside."""
        return None

    def extract(self, reply: str) -> str | None:
        """The answer in a reply whose thinking is already removed."""
        return extract_answer(reply)

    def reply_with(self, answer: str) -> str:
        """A reply from which `extract` takes `answer`."""
        return f"{ANSWER_OPEN}{answer}{ANSWER_CLOSE}"

    @abstractmethod
    def verify(self, answer: str, problem: Problem) -> float | None:
        """1.0 if the extracted answer is correct. Between 0 and 1 is partial credit, which is off by default."""

    def content(self, problem: Problem) -> object:
        """What makes two problems the same one, whatever their wording. Its `repr` decides the split."""
        return problem.question

    def always_trains(self, item: Item) -> bool:
        """Whether one of `rows` is too basic to be set aside, even if `test_rows` has it too."""
        return False

    def thinking(self, problem: Problem) -> str:
        """The reasoning shown when `problem` is a worked example."""
        return ""

    def environment(self, brief: Brief) -> Environment | Match:
        """How one episode unfolds, unless the config names an environment."""
        return SingleTurn(brief)


TASKS: Registry[type[Source]] = Registry("task", package="rlmodules.tasks")
