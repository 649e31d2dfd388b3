"""Countdown: reach a target from all the given numbers. The problems are reasoning-gym's, or a file's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import Any

lazy from sympy import Symbol

from rlmodules.episodes import Problem
from rlmodules.errors import require
from rlmodules.rewards.arithmetic import OPERATORS, evaluate
from rlmodules.rewards.reading import bare
from rlmodules.tasks.listed import AUTO, FileSource
from rlmodules.tasks.rows import Row
from rlmodules.tasks.source import TASKS, Item

MAX_NUMBERS = 20
MAX_ATTEMPTS = 100
DEFAULT_RANGES = {"numbers": (4, 6), "value": (1, 100), "target": (1, 100)}  # E2H's targets
NUMBERS_COLUMNS, TARGET_COLUMNS = ("nums", "numbers", "input"), ("target", "output")

_WHOLE = re.compile(r"(-?\d{1,18})(?:\.(?!000$)0*)?")  # 1.000 may be a thousand
_THOUSANDS = re.compile(r"(?=.*\d,\d{3}(?!\d)).*\d(?:, |;| )+\d")  # a bare comma, where the list has other separators
_ENTRY = re.compile(r"[^\s,;'\"()\[\]]+")


def solves(answer: str, numbers: list[int], target: int) -> bool:
    """Whether `answer` uses each number once and equals `target`, which may stand on either side of an `=`."""
    sides = [evaluate(bare(side)) for side in bare(answer).split("=", 2)]
    bare_target = evaluate(str(target))
    if len(sides) == 2 and bare_target in sides:
        sides.remove(bare_target)
    match sides:
        case [(value, used)]:
            return value == target and sorted(used) == sorted(numbers)
    return False


def _item(numbers: list[int], target: int, answer: str | None) -> Item:
    question = f"Using {', '.join(map(str, numbers[:-1]))} and {numbers[-1]}, make {target}."
    return {"question": question, "answer": answer, "metadata": {"numbers": numbers, "target": target}}


def _combine(random: Random, numbers: list[int], operators: Sequence[str]) -> tuple[int, str]:
    """The value of `numbers` from left to right, and the operators drawn. A divisor takes its place in `numbers`."""
    value, signs = numbers[0], ""
    for place in range(1, len(numbers)):
        if (sign := random.choice(operators)) == "/":
            random.shuffle(unused := numbers[place:])
            if divisors := [number for number in unused if value % number == 0]:
                numbers[place] = divisors[0]
            else:
                sign = "-"
        value = value // numbers[place] if sign == "/" else OPERATORS[sign](value, numbers[place])
        signs += sign
    return value, signs


@lru_cache(maxsize=4096)
def _template(signs: str) -> str:
    """The expression as sympy prints it, with {0}, {1}, ... for the numbers. The symbols' names decide its order."""
    expression = Symbol("x_0")
    for place, sign in enumerate(signs, 1):
        expression = OPERATORS[sign](expression, Symbol(f"x_{place}"))
    return re.sub(r"x_(\d+)", r"{\1}", str(expression))


@TASKS.register("countdown")
@dataclass
class Countdown(FileSource):
    """The options are reasoning-gym's. With `path`, the ranges that are set choose among its rows."""

    min_numbers: int | None = None
    max_numbers: int | None = None
    min_value: int | None = None
    max_value: int | None = None
    min_target: int | None = None
    max_target: int | None = None
    operators: Sequence[str] = ("+", "-", "*", "/")
    shuffle: bool = True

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
        if "path" in options:
            return super().default_levels(options)
        low = options.get("min_numbers", 2)
        high = options.get("max_numbers", max(low, 5) if type(low) is int else 5)
        if not (type(low) is type(high) is int and low <= high <= MAX_NUMBERS):
            return [{"min_numbers": low, "max_numbers": high}]  # which the constructor refuses, and says why
        return [{"min_numbers": count, "max_numbers": count} for count in range(max(low, 0), high + 1)]

    @classmethod
    def default_test_levels(cls, options: dict[str, Any]) -> list[dict[str, Any]]:
        return super().default_test_levels(options) if "path" in options else []

    @classmethod
    def default_options(cls) -> dict[str, Any]:
        ends = {f"min_{name}": low for name, (low, _) in DEFAULT_RANGES.items()}
        return super().default_options() | ends | {f"max_{name}": high for name, (_, high) in DEFAULT_RANGES.items()}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.ranges: dict[str, tuple[int, int]] = {}
        for name, default in DEFAULT_RANGES.items():
            given = getattr(self, f"min_{name}"), getattr(self, f"max_{name}")
            if self.path is None or given != (None, None):
                widest = default if self.path is None else (-(10**18), 10**18)
                low, high = (bound if end is None else end for end, bound in zip(given, widest, strict=True))
                require(type(low) is type(high) is int, f"min_{name} and max_{name} must be whole numbers.")
                require(low <= high, f"min_{name} ({low}) is above max_{name} ({high}).")
                self.ranges[name] = low, high
        if self.path is None:
            self._check_generator()

    def _check_generator(self) -> None:
        most = self.ranges["numbers"][1]
        require(most <= MAX_NUMBERS, f"max_numbers ({most}) is above the limit of {MAX_NUMBERS}.")
        require(self.ranges["numbers"][0] > 1, "min_numbers must be greater than 1.")
        for name in "value", "target":
            require(self.ranges[name][0] > 0, f"min_{name} must be positive.")
        require(set() < set(self.operators) <= set(OPERATORS), f"operators must be some of {' '.join(OPERATORS)}.")

    def generate(self, seed: int) -> Item | None:
        """The problem of reasoning-gym 0.1.25 for this seed: the same draws in the same order, on plain integers."""
        random, (low, high) = Random(seed), self.ranges["target"]
        count = random.randint(*self.ranges["numbers"])
        for _ in range(MAX_ATTEMPTS):
            numbers = [random.randint(*self.ranges["value"]) for _ in range(count)]
            target, signs = _combine(random, numbers, tuple(self.operators))
            if low <= target <= high:
                answer = _template(signs).format(*numbers)
                if self.shuffle:
                    random.shuffle(numbers)
                return _item(numbers, target, answer)
        return None

    def columns(self) -> Sequence[str]:
        return *NUMBERS_COLUMNS, *TARGET_COLUMNS

    def item(self, row: Row) -> Item | None:
        listed, target = row.text(*NUMBERS_COLUMNS), _WHOLE.fullmatch(row.text(*TARGET_COLUMNS))
        entries = _ENTRY.findall(listed)
        numbers = [int(whole[1]) for whole in map(_WHOLE.fullmatch, entries) if whole]
        if not 2 <= len(numbers) == len(entries) <= MAX_NUMBERS or min(numbers) < 0 or _THOUSANDS.match(listed):
            raise row.error(f"{listed!r:.80} is not a list of 2 to {MAX_NUMBERS} whole numbers in plain digits.")
        if not target:
            raise row.error(f"the target {row.text(*TARGET_COLUMNS)!r:.80} is not a whole number in plain digits.")
        sizes = {"numbers": [len(numbers)], "value": numbers, "target": [int(target[1])]}
        if all(low <= size <= high for name, (low, high) in self.ranges.items() for size in sizes[name]):
            return _item(numbers, int(target[1]), None)
        return None

    def level_name(self, row: Row) -> str:
        """How many numbers there are, unless the row names its level."""
        if (level := super().level_name(row)) or self.level_column != AUTO:
            return level
        numbers = row.value(*NUMBERS_COLUMNS)
        return str(len(numbers if isinstance(numbers, list) else _ENTRY.findall(numbers)))

    def verify(self, answer: str, problem: Problem) -> float:
        return float(solves(answer, problem.metadata["numbers"], problem.metadata["target"]))

    def content(self, problem: Problem) -> object:
        return sorted(problem.metadata["numbers"]), problem.metadata["target"]

    def thinking(self, problem: Problem) -> str:
        # With the target last, a small model chooses its operator without it, and learns to always add.
        return f"{problem.metadata['target']} = {problem.answer}"
