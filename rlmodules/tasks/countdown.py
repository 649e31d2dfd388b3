"""Countdown: reach a target from all the given numbers. reasoning-gym makes the problems, and we judge them."""

from collections.abc import Sequence
from typing import Any

from reasoning_gym.games.countdown import CountdownConfig, CountdownDataset

from rlmodules.episodes import Problem
from rlmodules.errors import ConfigError, require
from rlmodules.rewards.arithmetic import evaluate
from rlmodules.tasks.source import TASKS, Source

MAX_NUMBERS = 20


def solves(answer: str, numbers: list[int], target: int) -> bool:
    """Whether `answer` uses each number once and equals `target`, which may stand on either side of an `=`."""
    sides = [evaluate(side) for side in answer.removesuffix(".").split("=", 2)]
    bare_target = evaluate(str(target))
    if len(sides) == 2 and bare_target in sides:
        sides.remove(bare_target)
    match sides:
        case [(value, used)]:
            return value == target and sorted(used) == sorted(numbers)
    return False


def _item(numbers: list[int], target: int, answer: str) -> dict[str, Any]:
    question = f"Using {', '.join(map(str, numbers[:-1]))} and {numbers[-1]}, make {target}."
    return {"question": question, "answer": answer, "metadata": {"numbers": numbers, "target": target}}


@TASKS.register("countdown")
class Countdown(Source):
    """The options are reasoning-gym's, with E2H's targets as the default."""

    instruction = "Make the target from all the numbers, each used once, with + - * / and brackets."
    how_to_answer = "Put the expression between <answer> and </answer>."
    isolated = False
    # A small model copies their habits, so sums and differences alternate, with the larger number first.
    examples = (
        _item([41, 48], 7, "48 - 41"),
        _item([4, 18], 22, "18 + 4"),
        _item([6, 8], 48, "8 * 6"),
        _item([5, 14, 3], 12, "14 + 3 - 5"),
        _item([37, 12], 25, "37 - 12"),
        _item([26, 9], 35, "26 + 9"),
        _item([15, 33], 18, "33 - 15"),
        _item([27, 45], 72, "45 + 27"),
    )

    @classmethod
    def default_levels(cls, options: dict[str, Any]) -> list[dict[str, Any]]:
        return [{"min_numbers": count, "max_numbers": count} for count in (2, 3, 4, 5)]

    def __init__(
        self,
        min_numbers: int = 4,
        max_numbers: int = 6,
        min_value: int = 1,
        max_value: int = 100,
        min_target: int = 1,
        max_target: int = 100,
        operators: Sequence[str] = ("+", "-", "*", "/"),
        shuffle: bool = True,
    ) -> None:
        ranges = {
            "numbers": (min_numbers, max_numbers),
            "value": (min_value, max_value),
            "target": (min_target, max_target),
        }
        for name, (low, high) in ranges.items():
            require(type(low) is type(high) is int, f"min_{name} and max_{name} must be whole numbers.")
            require(low <= high, f"min_{name} ({low}) is above max_{name} ({high}).")
        require(max_numbers <= MAX_NUMBERS, f"max_numbers ({max_numbers}) is above the limit of {MAX_NUMBERS}.")
        config = CountdownConfig(
            min_numbers, max_numbers, min_value, max_value, min_target, max_target, tuple(operators), shuffle, seed=0
        )
        try:
            self.dataset = CountdownDataset(config)
        except AssertionError as error:
            raise ConfigError(f"{error}.") from error

    def generate(self, seed: int) -> dict[str, Any] | None:
        try:
            item = self.dataset[seed]
        except ValueError:  # no expression came out within the target's range
            return None
        return _item(item["metadata"]["numbers"], item["metadata"]["target"], item["answer"])

    def verify(self, answer: str, problem: Problem) -> float:
        return float(solves(answer, problem.metadata["numbers"], problem.metadata["target"]))

    def content(self, problem: Problem) -> object:
        return sorted(problem.metadata["numbers"]), problem.metadata["target"]

    def thinking(self, problem: Problem) -> str:
        # With the target last, a small model chooses its operator without it, and learns to always add.
        return f"{problem.metadata['target']} = {problem.answer}"
