"""A task as the config names it: its levels, its prompt, its environment and its reward."""

import math
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

from rlmodules.envs import ENVIRONMENTS, Brief, Environment, Match, SingleTurn, Solo
from rlmodules.envs.terminal import submission
from rlmodules.episodes import Episode, Message, Problem, Score
from rlmodules.errors import ConfigError, require, require_known
from rlmodules.registry import FolderRegistry, check_options
from rlmodules.rewards.answers import without_thinking
from rlmodules.rewards.terms import Rewards, as_episode
from rlmodules.rewards.verifiers import VERIFIERS
from rlmodules.shipped import find_data
from rlmodules.tasks.judge import Judge
from rlmodules.tasks.level import Level
from rlmodules.tasks.prompts import PROMPTS, Prompter
from rlmodules.tasks.source import TASKS
from rlmodules.tasks.splits import Split, Splits
from rlmodules.workers import Limits

MIXTURE = "mixture"
_NOT_INHERITED = ("levels", "test_levels", "path", "test_path", "label")


@dataclass
class Task:
    """Where problems come from, and how a reply is rewarded.

    Args:
        name: A name from `list tasks`, or `mixture`.
        levels: The options of each level, easiest first. Null takes the task's own levels.
        test_levels: Levels that are never trained on. They are numbered after `levels`.
        options: Options for every level, test levels too. A level overrides them.
        path: The file, folder or hub data set of a file-based task.
        test_path: Its test problems. Null sets some of `path` aside.
        verifier: In place of the task's own: a registered name, a dotted path or a .py file.
        prompt: Likewise.
        examples: Worked examples before the question. They are training problems.
        rewards: The weight of each reward term, on top of correctness 0.9 and format 0.1.
        terminal: Play the task in a sandboxed terminal.
        environment: Play it in this environment: a registered name, a dotted path or a .py file.
        environment_options: The options of the terminal or of that environment.
        max_turns: For the terminal or that environment. 1 is a single turn.
        timeout: The seconds that one call of a verifier or generator may take.
        memory_gb: The memory that its worker may use.
        mix: The tasks of a mixture. Each has these same options, and takes the mixture's as its defaults.
        weight: A task's share of the problems in its mixture.
        label: Its name in metrics and logs. Null is `name`.
    """

    name: str = "countdown"
    levels: list[dict[str, Any]] | None = None
    test_levels: list[dict[str, Any]] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    path: str | None = None
    test_path: str | None = None
    verifier: str | None = None
    prompt: str | None = None
    examples: int = 0
    rewards: dict[str, Any] = field(default_factory=dict)
    terminal: bool = False
    environment: str | None = None
    environment_options: dict[str, Any] = field(default_factory=dict)
    max_turns: int = 10
    timeout: float = 10.0
    memory_gb: float = 4.0
    mix: list[dict[str, Any]] = field(default_factory=list)
    weight: float = 1.0
    label: str | None = None

    def __post_init__(self) -> None:
        self.title = self.label or self.name
        require(bool(self.mix) == (self.name == MIXTURE), f"data.task.mix goes with data.task.name {MIXTURE}.")
        require(self.examples >= 0, "data.task.examples must not be negative.")
        for name in "max_turns", "timeout", "memory_gb", "weight":
            require(0 < getattr(self, name) < math.inf, f"data.task.{name} must be above 0.")
        self.found: dict[str, str] = {}
        """The verifier's and the prompt's file, if the working folder has one for this task."""
        tasks = [self._member(options) for options in self.mix] or [self]
        self.parts: dict[str, Task] = {task.title: task for task in tasks}
        """The tasks of a mixture, or else this task alone."""
        require(len(self.parts) == len(tasks), "Two tasks of data.task.mix have one name. Give each a label.")
        if not self.mix:
            self._find_levels()
            self._find_functions()
        for task in tasks[1:]:
            task.splits.join(tasks[0].splits)

    def _member(self, options: dict[str, Any]) -> Task:
        known = {option.name for option in fields(self)} - {"mix"}
        require_known("option of a task in data.task.mix", options, known)
        require(options.get("name", MIXTURE) != MIXTURE, "Each task of data.task.mix needs a name.")
        for name in _NOT_INHERITED:
            require(getattr(self, name) is None, f"data.task.{name} belongs to one task of data.task.mix.")
        merged: dict[str, Any] = {"weight": 1.0, "mix": [], **options}
        try:
            merged |= {name: getattr(self, name) | options.get(name, {}) for name in ("options", "rewards")}
            return replace(self, **merged)
        except TypeError as error:
            raise ConfigError(
                f"An option of '{options['name']}' in data.task.mix has the wrong type: {error}"
            ) from error

    def _find_levels(self) -> None:
        kind = TASKS[self.name]
        paths = {
            name: find_data(str(path)) for name in ("path", "test_path") if (path := getattr(self, name)) is not None
        }
        shared = self.options | paths
        levels, test_levels = self.levels, self.test_levels
        for name, given in ("levels", levels), ("test_levels", test_levels):
            require(
                given is None or all(isinstance(level, dict) for level in given),
                f"data.task.{name} must be a list with a dict of options for each level, not {given!r:.80}.",
            )

        def is_held_out(level: dict[str, Any]) -> bool:
            return any(kind.covers(shared | test_level, shared | level) for test_level in test_levels or ())

        if levels is None:
            test_levels = kind.default_test_levels(shared) if test_levels is None else test_levels
            levels = [own for own in kind.default_levels(shared) if not is_held_out(own)]
            require(levels, f"All levels of {self.title} are among data.task.test_levels. Set data.task.levels too.")
        require(levels, "data.task.levels is empty.")
        self.level_count, self.limits = len(levels), Limits(self.timeout, self.memory_gb)
        self.all_levels = [
            Level(self.title, number, kind, shared | options, self.limits)
            for number, options in enumerate([*levels, *(test_levels or ())])
        ]
        for level in levels:
            require(not is_held_out(level), f"{level} is in both data.task.levels and data.task.test_levels.")
        self.splits = Splits(self.all_levels, self.level_count)

    def _find_functions(self) -> None:
        verifier = self._pick(VERIFIERS, self.verifier)
        self._judge = Judge(self.all_levels, verifier, Rewards(self.rewards), self.limits)
        prompt = self._pick(PROMPTS, self.prompt) or PROMPTS["chat"]
        require(not (self.terminal and self.environment), "Set data.task.terminal or data.task.environment, not both.")
        name = "terminal" if self.terminal else self.environment
        require(
            TASKS[self.name].has_answers or not (name or verifier),
            f"{self.title} judges its own episodes, so it takes no terminal, environment or verifier.",
        )
        self._environment = ENVIRONMENTS.find(name) if name else None
        setting = {"terminal": name == "terminal", "max_turns": self.max_turns if name else 1}
        self._prompter = Prompter(prompt, self.splits, self.examples, setting)
        if self._environment:
            check_options(self._environment, self.environment_options)
        require(name or not self.environment_options, "data.task.environment_options needs terminal or environment.")

    def _pick(self, registry: FolderRegistry[Any], name: str | None) -> Any:
        if file := registry.files().get(name or self.name):
            self.found[registry.kind] = file
        return registry.find(file or name or "") if file or name else None

    @property
    def notes(self) -> list[str]:
        parts = self.parts.items()
        notes = [f"{name} uses the {kind} in {file}." for name, part in parts for kind, file in part.found.items()]
        for name, part in parts:
            named = {level.number: getattr(level.source, "level", None) for level in part.all_levels}
            if key := [f"{number} is {given!r}" for number, given in named.items() if given is not None]:
                notes.append(f"Metrics and logs number the levels of {name}: {', '.join(key)}.")
        return notes

    # Problems

    def problem(self, level: int, index: int, split: Split | None = None, seed: int = 0) -> Problem:
        """Without a `split`, any problem of the level: a file's rows come in order. A mixture's tasks take turns."""
        if self.mix:
            index, part = divmod(index, len(self.parts))
            return list(self.parts.values())[part].problem(level, index, split, seed)
        count = len(self.all_levels)
        require(0 <= level < count, f"{self.title} has levels 0 to {count - 1}, not {level}.")
        chosen = self.all_levels[level]
        if split is None:
            rows = chosen.rows
            return chosen.problem_of(rows[index % len(rows)]) if rows else chosen.generate(seed, level, index)
        if problem := self.splits.problem(level, index, split, seed):
            return problem
        raise ConfigError(f"{chosen.title} has no problems for '{split}'.")

    def level_of(self, problem: Problem) -> Level:
        return self.part_of(problem).all_levels[problem.level]

    def part_of(self, problem: Problem) -> Task:
        return self.parts[problem.task] if self.mix else self

    # Playing and scoring

    def messages(self, problem: Problem, *args: Any, **kwargs: Any) -> list[Message]:
        """The prompt. See `Prompter` for the other arguments."""
        return self.part_of(problem)._prompter(problem, *args, **kwargs)

    def reference_reply(self, problem: Problem) -> str:
        """The turn that gives the reference answer, without thinking. Empty if there is none."""
        terminal = self.part_of(problem)._prompter.setting["terminal"]
        reply_with = submission if terminal else self.level_of(problem).source.reply_with
        return reply_with(problem.answer) if problem.answer else ""

    def judge(self, problem: Problem, answer: str | None) -> Score:
        return self.part_of(problem)._judge(problem, answer)

    def score(self, problem: Problem, reply: str) -> Score:
        """The score of a single turn."""
        require(self.level_of(problem).source.has_answers, f"{problem.task} scores whole episodes: use `match`.")
        score = self.judge(problem, self.level_of(problem).source.extract(without_thinking(reply)))
        return self.final_score(as_episode(problem, reply, score))

    def final_score(self, episode: Episode) -> Score:
        return self.part_of(episode.problem)._judge.rewards.of_episode(episode)

    def match(self, problem: Problem, seed: int = 0) -> Match:
        """One attempt at `problem`, in the task's environment. The caller closes it."""
        task, source = self.part_of(problem), self.level_of(problem).source
        prompt, judge = partial(self.messages, problem), partial(self.judge, problem)
        brief = Brief(problem, prompt, source.extract, judge, task.max_turns, seed)
        made = task._environment(brief, **task.environment_options) if task._environment else source.environment(brief)
        return Solo(made) if isinstance(made, Environment) else made

    def ask(self, problem: Problem, seed: int = 0) -> Match:
        """One turn on a question that has no known answer."""
        brief = Brief(problem, partial(self.messages, problem), str, lambda answer: Score(), 1, seed)
        return Solo(SingleTurn(brief))


def make_task(name: str, **options: Any) -> Task:
    """The task that `--data.task.name` and the other `--data.task` options describe."""
    return Task(name, **options)
