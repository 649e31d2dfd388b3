"""A task as the config names it: levels, the split by content, the prompt and the reward."""

import inspect
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, count, islice
from typing import Any, Literal

from rlmodules.envs import Environment, SingleTurn
from rlmodules.episodes import Message, Problem, Score
from rlmodules.errors import ConfigError, require, unknown
from rlmodules.rewards.answers import ANSWER_CLOSE, ANSWER_OPEN, THINK_CLOSE, THINK_OPEN, extract_answer
from rlmodules.seeds import derive_seed
from rlmodules.tasks.source import TASKS, Source

Split = Literal["train", "val", "test"]

SPLITS: tuple[Split, ...] = ("val", "test", "train", "train", "train", "train", "train", "train")
MAX_DRAWS = 300  # a split of 1/8 is missed this often in a row with probability 4e-18
MAX_FAILURES = 30
MAX_REPEATS = 50


@dataclass
class Task:
    """Where problems come from, and how a reply is rewarded.

    Args:
        name: A registered task.
        levels: The options of each level, easiest first. Null takes the task's own levels.
        test_levels: Levels that only `test` uses. They are numbered after `levels`.
        options: Options for every level, test levels too. A level overrides them.
        examples: Worked examples before the question. They are training problems.
        correctness_weight: The reward for a correct answer, on top of the reward for its format.
        format_weight: The reward for an answer between answer tags, outside the thinking.
    """

    name: str = "countdown"
    levels: list[dict[str, Any]] | None = None
    test_levels: list[dict[str, Any]] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    examples: int = 0
    correctness_weight: float = 0.9
    format_weight: float = 0.1

    def __post_init__(self) -> None:
        levels = TASKS[self.name].default_levels if self.levels is None else self.levels
        require(levels, "data.task.levels is empty.")
        require(self.examples >= 0, "data.task.examples must not be negative.")
        self.level_count = len(levels)
        self.sources = [self._source(*level) for level in enumerate([*levels, *self.test_levels])]

    def _source(self, level: int, options: dict[str, Any]) -> Source:
        source, options = TASKS[self.name], self.options | options
        parameters = inspect.signature(source).parameters
        try:
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
                for name in options.keys() - parameters:
                    raise unknown("option", name, parameters)
            return source(**options)
        except (ConfigError, TypeError) as error:
            raise ConfigError(f"Level {level} of {self.name}: {error}") from error

    def split_of(self, problem: Problem) -> Split:
        """Content decides, so no seed, level or wording moves a problem into another split."""
        return SPLITS[derive_seed(self.sources[problem.level].content(problem)) % len(SPLITS)]

    def problem(self, level: int, index: int, split: Split = "train", seed: int = 0) -> Problem:
        require(0 <= level < len(self.sources), f"{self.name} has levels 0 to {len(self.sources) - 1}, not {level}.")
        source, failures = self.sources[level], 0
        for draw in range(MAX_DRAWS):
            if item := source.generate(derive_seed(seed, split, level, index, draw)):
                problem, failures = Problem(self.name, level, **item), 0
                if self.split_of(problem) == split:
                    return problem
            else:
                failures += 1
                require(failures < MAX_FAILURES, f"Level {level} of {self.name} gives no problems. Widen its ranges.")
        raise ConfigError(
            f"Level {level} of {self.name} has too few different problems to set some aside for '{split}'. "
            "Widen its ranges."
        )

    def distinct_problems(self, level: int, split: Split, seed: int = 0) -> Iterator[Problem]:
        """Problems that differ in content. They end when the level has next to no new ones."""
        seen: set[str] = set()
        repeats = 0
        for index in count():
            problem = self.problem(level, index, split, seed)
            content = repr(self.sources[level].content(problem))
            repeats = repeats + 1 if content in seen else 0
            if repeats == MAX_REPEATS:
                return
            if not repeats:
                seen.add(content)
                yield problem

    @cached_property
    def _worked_examples(self) -> list[Message]:
        chosen = (Problem(self.name, 0, **item) for item in self.sources[0].examples)
        candidates = chain(chosen, self.distinct_problems(0, "train", derive_seed("examples")))
        messages: list[Message] = []
        for problem in islice((p for p in candidates if self.split_of(p) == "train"), self.examples):
            thinking = self.sources[0].thinking(problem)
            reply = f"{THINK_OPEN}{thinking}{THINK_CLOSE}\n" if thinking else ""
            messages.append({"role": "user", "content": problem.question})
            messages.append({"role": "assistant", "content": f"{reply}{ANSWER_OPEN}{problem.answer}{ANSWER_CLOSE}"})
        return messages

    def prompt(self, problem: Problem) -> list[Message]:
        question: Message = {"role": "user", "content": problem.question}
        first, *rest = *self._worked_examples, question
        return [{"role": "user", "content": f"{self.sources[problem.level].instruction}\n\n{first['content']}"}, *rest]

    def score(self, problem: Problem, reply: str) -> Score:
        answer = extract_answer(reply)
        try:
            verdict = 0.0 if answer is None else self.sources[problem.level].verify(answer, problem)
            if verdict is None or not math.isfinite(verdict):
                return Score(reward=None, error=f"the verifier returned {verdict}")
        except Exception as error:
            return Score(reward=None, error=f"the verifier raised {error!r}")
        terms = {"correctness": float(verdict == 1), "format": float(answer is not None)}
        reward = self.correctness_weight * terms["correctness"] + self.format_weight * terms["format"]
        return Score(verdict == 1, reward, terms)

    def environment(self, problem: Problem) -> Environment:
        single_turn = SingleTurn(self.prompt(problem), partial(self.score, problem))
        return self.sources[problem.level].environment(problem, single_turn)


def make_task(name: str, **options: Any) -> Task:
    """The task that `--data.task.name` and the other `--data.task` options describe."""
    return Task(name, **options)
