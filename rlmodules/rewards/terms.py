"""Reward terms. A verdict gives three of them, and any other is a function of the whole episode."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

from rlmodules.episodes import Episode, Problem, Score, Turn
from rlmodules.errors import ConfigError, require, unknown
from rlmodules.registry import Registry, check_options, signature
from rlmodules.rewards.answers import without_thinking

REWARDS: Registry[Callable[..., Any]] = Registry("reward")

VERDICT_TERMS = {
    "correctness": "1 if the verifier gives the answer 1.0.",
    "format": "1 if there is an answer.",
    "partial": "The verifier's score from 0 to 1, so also its partial credit.",
}
DEFAULT_WEIGHTS = {"correctness": 0.9, "format": 0.1}


@REWARDS.register("length")
def length(episode: Episode, free: float = 0.0) -> float:
    """From 0 down to -1, as turns fill what max_new_tokens leaves after a `free` share of it."""
    require(0 <= free < 1, "free must be at least 0 and below 1.")
    used = [(turn.end - turn.start) / turn.limit if turn.limit else 0.0 for turn in episode.turns]
    return -sum(max(share - free, 0) / (1 - free) for share in used) / len(used)


@REWARDS.register("words")
def words(episode: Episode, words: list[str]) -> float:
    """-1 for each use of one of `words` outside the thinking, in any letter case."""
    require(isinstance(words, list) and words and all(words), "words must be a list of words.")
    pattern = re.compile(rf"(?<!\w)(?:{'|'.join(re.escape(str(word)) for word in words)})(?!\w)", re.IGNORECASE)
    return -sum(len(pattern.findall(without_thinking(reply))) for reply in episode.replies)


class Rewards:
    """`terms` maps a name to its weight, or to a dict of `weight` and the term's options."""

    def __init__(self, terms: dict[str, Any]) -> None:
        self.weights: dict[str, float] = {}
        self.functions: dict[str, Callable[[Episode], Any]] = {}
        for name, setting in (DEFAULT_WEIGHTS | terms).items():
            try:
                self._add(name, dict(setting) if isinstance(setting, dict) else {"weight": setting})
            except (ConfigError, TypeError) as error:
                raise ConfigError(f"data.task.rewards, '{name}': {error}") from error

    def _add(self, name: str, options: dict[str, Any]) -> None:
        weight = options.pop("weight", 1.0)
        require(isinstance(weight, int | float) and math.isfinite(weight), f"its weight is {weight!r}, not a number.")
        if name in VERDICT_TERMS:
            check_options(lambda: None, options)
        else:
            if "." not in name and name not in REWARDS:
                raise unknown("reward", name, [*VERDICT_TERMS, *REWARDS.names()])
            function = REWARDS.find(name)
            check_options(function, options)
            signature(function).bind("episode", **options)
            if function in (length, words):  # ours check their options when they are called
                function(as_episode(Problem("", 0, "", None, {}), ""), **options)
            name = PurePath(name).stem if name.endswith(".py") else re.split("[.:]", name)[-1]
            require(name not in self.functions and name not in VERDICT_TERMS, f"another term is named '{name}' too.")
            self.functions[name] = partial(function, **options)
        self.weights[name] = weight

    def of_verdict(self, verdict: float | None) -> Score:
        """`verdict` is None where there was no answer to verify."""
        values = {"correctness": verdict == 1, "format": verdict is not None, "partial": min(max(verdict or 0, 0), 1)}
        terms = {name: float(value) for name, value in values.items() if name in self.weights}
        return Score(verdict == 1, sum(self.weights[name] * value for name, value in terms.items()), terms)

    def of_episode(self, episode: Episode) -> Score:
        """The environment's score, with the terms that need the whole episode."""
        score, terms = episode.score, {}
        if score.reward is None:
            return score
        for name, function in self.functions.items():
            try:
                terms[name] = float(function(episode))
                require(math.isfinite(terms[name]), f"it returned {terms[name]}")
            except Exception as error:
                return Score(reward=None, error=f"the reward term '{name}' failed: {error!r}")
        extra = sum(self.weights[name] * value for name, value in terms.items())
        returns = [value + extra for value in score.returns]
        return replace(score, reward=score.reward + extra, terms=score.terms | terms, returns=returns)


def as_episode(problem: Problem, reply: str, score: Score | None = None) -> Episode:
    """An episode of one turn, without tokens."""
    messages: Any = [{"role": "user", "content": problem.question}, {"role": "assistant", "content": reply}]
    return Episode(problem, 0, messages, [Turn(0, 0)], score or Score())
