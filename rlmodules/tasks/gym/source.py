"""One `Source` for all of reasoning-gym's tasks."""

import decimal
import io
import random
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, ClassVar

import numpy as np
from reasoning_gym.factory import DATASETS

from rlmodules.episodes import Problem
from rlmodules.errors import ConfigError
from rlmodules.seeds import derive_seed
from rlmodules.tasks.gym.catalogue import CATALOGUE, REWORDINGS
from rlmodules.tasks.gym.levels import levels_of
from rlmodules.tasks.gym.options import MAX_CHARACTERS, config_of
from rlmodules.tasks.source import Item, Source

ATTEMPTS = 20  # for one seed, since some repairs drop most problems
MAX_ANSWER = 50_000  # characters, on top of twice the reference's
# Bookkeeping, and bulky working that would be logged with every episode.
_UNLOGGED = {"source_index", "source_idx", "board_states", "primes", "solutions", "states", "example_correct_answer"}


class GymSource(Source):
    """The options are those of the task's config in reasoning-gym."""

    task: ClassVar[str]

    @classmethod
    def default_levels(cls, options: dict[str, Any]) -> list[dict[str, Any]]:
        return levels_of(cls.task, options)[0]

    @classmethod
    def default_test_levels(cls, options: dict[str, Any]) -> list[dict[str, Any]]:
        return levels_of(cls.task, options)[1]

    @classmethod
    def default_options(cls) -> dict[str, Any]:
        return vars(DATASETS[cls.task][1]())

    def __init__(self, **options: Any) -> None:
        self.entry, self.config = CATALOGUE[self.task], config_of(self.task, options)
        self.instruction, self.max_characters = self.entry.instruction, options.get(MAX_CHARACTERS, sys.maxsize)
        try:
            self.dataset = DATASETS[self.task][0](self.config)
        except (AssertionError, ValueError, OSError) as error:
            raise ConfigError(f"{str(error).rstrip('.')}.") from error

    def generate(self, seed: int) -> Item | None:
        items = (self._item(derive_seed(seed, attempt)) for attempt in range(ATTEMPTS))
        usual, is_usual = self.entry.usual, seed % 2 == 0
        return next((item for item in items if item and (not usual or (item["answer"] == usual) == is_usual)), None)

    def _item(self, seed: int) -> Item | None:
        with _own_globals(seed):
            item = self.entry.generate(self.dataset, seed)
            if item is None or (changes := self.entry.repair(item, self.config)) is None:
                return None
        question, answer = changes.pop("question", item["question"]), changes.pop("answer", item["answer"])
        for words, replacement in REWORDINGS.items():
            question = re.sub(words, replacement, question)
        answer = None if answer is None else str(answer).strip()
        if answer == "" or len(question) > self.max_characters:  # an empty answer counts as none
            return None
        metadata = {name: value for name, value in (item["metadata"] | changes).items() if name not in _UNLOGGED}
        return {"question": question.strip(), "answer": answer, "metadata": _plain(metadata)}

    def verify(self, answer: str, problem: Problem) -> float:
        if len(answer) > MAX_ANSWER + 2 * len(problem.answer or ""):
            return 0.0
        try:
            return float(self.entry.verify(answer, problem))
        except ValueError, ArithmeticError, RecursionError:
            return 0.0

    def content(self, problem: Problem) -> object:
        return self.entry.content(problem)


def source_for(task: str) -> type[Source]:
    return type(task, (GymSource,), {"task": task, "__module__": __name__, "__doc__": "From reasoning-gym."})


@contextmanager
def _own_globals(seed: int) -> Iterator[None]:
    """Some generators print, draw from the global generators, or change the precision of decimals for good."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        with (
            decimal.localcontext(decimal.Context()),
            np.printoptions(threshold=sys.maxsize, linewidth=sys.maxsize),  # or a large board is shown with gaps
            redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _plain(value: Any) -> Any:
    """Builtins only, which can be logged and have the same `repr` in every process."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {key if type(key) is int else str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    return value if value is None or type(value) in (bool, int, float) else str(value)
