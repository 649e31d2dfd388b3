"""Problems of the tasks whose own generator stalls, is lopsided or wrong, or cannot take a seed for each problem."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise, permutations
from random import Random
from typing import Any
from unittest.mock import patch

import sympy
from reasoning_gym.algebra import polynomial_equations
from reasoning_gym.cognition.number_sequences import PatternRule
from reasoning_gym.games import knight_swap, puzzle24

from rlmodules.rewards.arithmetic import OPERATORS
from rlmodules.tasks.gym.plans import is_knight_move
from rlmodules.tasks.source import Item

Generator = Callable[[Any, int], Item | None]
"""From the library's data set and a seed."""

_SQUARES = [column + row for column in "ABCD" for row in "123"]
# Templates of gsm_symbolic that may round down a number that the question does not, or give a negative age.
_INEXACT_TEMPLATES = {2, 3, 4, 24, 40, 49, 60, 75, 92, 99}


def stock(dataset: Any, seed: int) -> Item | None:
    dataset.seed = dataset.config.seed = seed
    dataset.size = 1  # word_ladder lowers it when a seed fails
    return dataset[0]


def _redrawn(dataset: Any, seed: int) -> tuple[Any, int]:
    """A new data set, and the index of this seed's item. Five items cover acre's three kinds."""
    return type(dataset)(replace(dataset.config, seed=seed, size=5)), seed % 5


def rebuilt(dataset: Any, seed: int) -> Item | None:
    """For data sets that draw in their constructor."""
    dataset, index = _redrawn(dataset, seed)
    return dataset[index]


def word_problem(dataset: Any, seed: int) -> Item | None:
    dataset, index = _redrawn(dataset, seed)
    return None if dataset.task_indices[index] in _INEXACT_TEMPLATES else dataset[index]


def small_seed(dataset: Any, seed: int) -> Item | None:
    return stock(dataset, seed % 2**32)


def sequence(dataset: Any, seed: int) -> Item | None:
    """The library squares numbers without end, and only then rejects those above 1000."""
    apply = PatternRule.apply

    def bounded(rule: PatternRule, terms: list[int], position: int) -> int:
        if abs(terms[position]) > 1000:
            raise OverflowError
        return apply(rule, terms, position)

    with patch.object(PatternRule, "apply", bounded):
        item = stock(dataset, seed)
    return None if item is None or item["question"].startswith("0, 2, 4, 6") else item  # its fallback


def polygon(dataset: Any, seed: int) -> Item | None:
    """The library's last angle is mostly too large for any polygon. Here the exterior angles share out 360 degrees."""
    config = dataset.config
    least = 180 - config.max_angle

    def angles(random: Random, sides: int, total: int) -> list[float]:
        cuts = sorted(random.randint(0, max(359 - least * (sides - 1), 0)) for _ in range(sides - 1))
        return [float(config.max_angle - (end - start)) for start, end in pairwise([0, *cuts])]

    with patch.object(dataset, "_generate_valid_angles", angles):
        item = stock(dataset, seed)
    is_convex = item and 0 < int(item["answer"]) < 180 and min(item["metadata"]["known_angles"]) >= config.min_angle
    return item if is_convex else None


def multiples(dataset: Any, seed: int) -> Item | None:
    """Numbers with a common factor. The GCD of the library's is nearly always 1 or 2."""
    config = dataset.config
    low, high = config.min_value, config.max_value

    def numbers(random: Random) -> tuple[list[int], int]:
        factor = random.randint(1, min(math.isqrt(high), high - low))
        first, count = low + -low % factor, random.randint(config.min_numbers, config.max_numbers)
        drawn = [random.randrange(first, high + 1, factor) for _ in range(count)]
        return drawn, math.gcd(*drawn)

    with patch.object(dataset, "_generate_numbers", numbers):
        return stock(dataset, seed)


def equation(dataset: Any, seed: int) -> Item | None:
    """The library solves by radicals, and misses the real roots that come out in complex form."""
    exact: list[float] = []

    def solve(polynomial: Any, variable: Any, **_: Any) -> list[Any]:
        intervals = [] if polynomial.is_number else sympy.Poly(polynomial).intervals(eps=1e-12)  # terms may cancel
        exact[:] = [float(low) for (low, _), _ in intervals]
        return list(map(sympy.Float, exact))

    with patch.multiple(polynomial_equations, solve=solve, Eq=lambda polynomial, zero: polynomial):
        item = stock(dataset, seed)
    if item:
        item["metadata"]["exact"] = exact
    return item


@lru_cache(maxsize=100_000)
def _way_to_24(values: tuple[Fraction, ...]) -> str | None:
    """An expression with a numbered place for each of `values`."""
    if len(values) == 1:
        return "{0}" if values[0] == 24 else None
    for a, b in permutations(range(len(values)), 2):
        rest = [(value, f"{{{place}}}") for place, value in enumerate(values) if place not in (a, b)]
        for sign, function in OPERATORS.items():
            if values[b] or sign != "/":
                left, texts = zip(
                    *sorted([*rest, (function(values[a], values[b]), f"({{{a}}} {sign} {{{b}}})")]), strict=True
                )
                if way := _way_to_24(left):
                    return way.format(*texts)
    return None


def make_24(dataset: Any, seed: int) -> Item | None:
    random = Random(seed)
    numbers = [random.randint(dataset.config.min_value, dataset.config.max_value) for _ in range(4)]
    if way := _way_to_24(tuple(map(Fraction, sorted(numbers)))):
        question = puzzle24.QUESTION_TEMPLATE.format(
            numbers=", ".join(map(str, numbers)), operators=", ".join(OPERATORS)
        )
        return {"question": question, "answer": way.format(*sorted(numbers))[1:-1], "metadata": {"numbers": numbers}}
    return None


def knights(dataset: Any, seed: int) -> Item | None:
    """The library makes a puzzle impossible by barring a knight's move, which the question does not show."""
    random, config = Random(seed), dataset.config
    is_possible = random.random() >= config.impossible_ratio
    for _ in range(config.max_attempts):
        count, turn = random.randint(config.min_pieces, config.max_pieces), random.choice("wB")
        squares = [random.choice(_SQUARES)]
        for _ in range(min(random.randint(config.min_nodes, config.max_nodes), len(_SQUARES)) - 1):
            near = [end for end in _SQUARES if end not in squares and any(is_knight_move(s, end) for s in squares)]
            squares.append(random.choice(near))
        placed = dict(zip(random.sample(squares, 2 * count), "wB" * count, strict=True))
        pieces = {square: placed.get(square) for square in sorted(squares)}
        board = {start: [end for end in pieces if is_knight_move(start, end)] for start in pieces}
        moves = knight_swap.KnightSwapLogic.solve_swap(board, pieces, turn)
        if bool(moves) == is_possible and (not moves or config.min_steps <= len(moves) <= config.max_steps):
            question = knight_swap.QUESTION_TEMPLATE.format(board=dataset._format_board(board, pieces), start_turn=turn)
            metadata = {"board": board, "pieces": pieces, "start_turn": turn, "is_possible": is_possible}
            return {
                "question": question,
                "answer": dataset._format_moves(moves) if moves else "No",
                "metadata": metadata,
            }
    return None
