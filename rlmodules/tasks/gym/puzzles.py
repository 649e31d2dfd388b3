"""Verifiers that check a puzzle's rules, so that every solution is right."""
# ruff: noqa: RUF001

import re
from collections.abc import Iterable
from functools import cache
from itertools import pairwise, product
from math import isqrt
from typing import Any

from reasoning_gym.algorithmic.word_ladder import WordLadderDataset

from rlmodules.episodes import Problem
from rlmodules.rewards import reading as read
from rlmodules.tasks.countdown import solves
from rlmodules.tasks.gym.values import share

Grid = list[list[Any]]
Cell = tuple[int, int]


def cells(grid: Grid) -> dict[Cell, Any]:
    return {(row, column): value for row, values in enumerate(grid) for column, value in enumerate(values)}


def _filled(answer: str, puzzle: Grid) -> Grid:
    """The puzzle, with anything in place of its zeros."""
    grid = read.number_grid(answer, len(puzzle[0]))
    read.expect(len(grid) == len(puzzle))
    read.expect(all(given in (0, grid[row][column]) for (row, column), given in cells(puzzle).items()))
    return grid


def _credit(is_solved: bool, grid: Grid, problem: Problem) -> float:
    blanks = [cell for cell, given in cells(problem.metadata["puzzle"]).items() if not given]
    said, wanted = cells(grid), cells(problem.metadata["solution"])
    return is_solved or share([said[cell] for cell in blanks], [wanted[cell] for cell in blanks])


def _have_each_number(units: Iterable[Iterable[Any]], size: int) -> bool:
    return all(sorted(unit) == list(range(1, size + 1)) for unit in units)


def sudoku(answer: str, problem: Problem) -> float:
    grid = _filled(answer, problem.metadata["puzzle"])
    size, side = len(grid), isqrt(len(grid))
    corners = product(range(0, size, side), repeat=2)
    boxes = [[*row[left : left + side] for row in grid[top : top + side]] for top, left in corners]
    return _credit(_have_each_number([*grid, *zip(*grid, strict=True), *boxes], size), grid, problem)


def futoshiki(answer: str, problem: Problem) -> float:
    grid = _filled(re.sub("[<>∧∨^v]", " ", answer), problem.metadata["puzzle"])
    holds = all((grid[a][b] < grid[c][d]) == (sign == "<") for a, b, c, d, sign in problem.metadata["constraints"])
    return _credit(holds and _have_each_number([*grid, *zip(*grid, strict=True)], len(grid)), grid, problem)


def survo(answer: str, problem: Problem) -> float:
    puzzle = problem.metadata["puzzle"]
    grid = _filled(answer, puzzle)
    used = sorted(value for cell, value in cells(grid).items() if not puzzle[cell[0]][cell[1]])
    adds_up = all(sum(line[:-1]) == line[-1] for line in [*grid, *zip(*grid, strict=True)])
    return _credit(adds_up and used == sorted(problem.metadata["candidate_numbers"]), grid, problem)


def kakurasu(answer: str, problem: Problem) -> float:
    grid = _filled(answer, problem.metadata["puzzle"])
    sums = [sum(place * value for place, value in enumerate(line, 1)) for line in [*grid, *zip(*grid, strict=True)]]
    return set(cells(grid).values()) <= {0, 1} and sums == problem.metadata["row_sums"] + problem.metadata["col_sums"]


def queens(answer: str, problem: Problem) -> float:
    puzzle = problem.metadata["puzzle"]
    text = answer.replace(".", "_") if "_" not in answer else answer  # dots are common for empty squares
    board = cells(read.grid(read.bare(text).upper(), len(puzzle)))
    read.expect(board.keys() == cells(puzzle).keys() and set(board.values()) <= {"Q", "_"})
    placed = [cell for cell, value in board.items() if value == "Q"]
    lines = zip(*((row, column, row + column, row - column) for row, column in placed), strict=True)
    kept = all(board[cell] == "Q" for cell, value in cells(puzzle).items() if value == "Q")
    return kept and len(placed) == len(puzzle) and all(len(set(line)) == len(puzzle) for line in lines)


def colouring(answer: str, problem: Problem) -> float:
    """Partial credit is the share of edges whose ends differ."""
    puzzle, said = problem.metadata["puzzle"], read.data(answer)
    read.expect(isinstance(said, dict))
    colours = {str(vertex): str(colour) for vertex, colour in said.items()}
    read.expect(colours.keys() == set(map(str, puzzle["vertices"])))
    read.expect(set(colours.values()) <= set(map(str, puzzle["color_options"])))
    clashes = sum(colours[str(a)] == colours[str(b)] for a, b in puzzle["edges"])
    return 1 - clashes / max(len(puzzle["edges"]), 1)


def cryptarithm(answer: str, problem: Problem) -> float:
    pairs = read.steps(read.bare(answer).upper().strip("{}"), r"""([A-Z])["']? ?[=:] ?([0-9])(?![0-9])""")
    digits, words = dict(pairs), [*problem.metadata["words_letters"], problem.metadata["result_letters"]]
    read.expect(digits.keys() == set("".join(words)) and len(set(digits.values())) == len(pairs))
    read.expect(problem.metadata["allow_leading_zero"] or all(digits[word[0]] != "0" for word in words))
    *terms, total = (int("".join(digits[letter] for letter in word)) for word in words)
    return sum(terms) == total


def make_24(answer: str, problem: Problem) -> float:
    return solves(answer, problem.metadata["numbers"], 24)


@cache
def _dictionary(length: int) -> set[str]:
    return WordLadderDataset._load_words_from_csv(length, length)[length]


def word_ladder(answer: str, problem: Problem) -> float:
    words = [word.upper() for word in read.items(answer)]
    ends = [problem.metadata["start_word"], problem.metadata["end_word"]]
    read.expect(words[:1] + words[-1:] == ends and set(words) <= _dictionary(len(ends[0])))
    return all(sum(a != b for a, b in zip(*pair, strict=True)) == 1 for pair in pairwise(words))


def captures(board: Grid) -> dict[str, int]:
    """The white stones that each black move takes, by its coordinates. Other moves take none."""
    stones, taken = cells(board), dict[str, int]()
    white = {cell for cell, stone in stones.items() if stone == "O"}
    while white:
        group, liberties = [white.pop()], set()
        for row, column in group:
            around = {(row + 1, column), (row - 1, column), (row, column + 1), (row, column - 1)}
            liberties |= {cell for cell in around if stones.get(cell) == "."}
            group += around & white
            white -= around
        if len(liberties) == 1:
            row, column = liberties.pop()
            move = f"{chr(ord('A') + column)}{len(board) - row}"
            taken[move] = taken.get(move, 0) + len(group)
    return taken


def best_capture(answer: str, problem: Problem) -> float:
    taken = captures(problem.metadata["board"])
    return taken.get("".join(read.items(answer)).upper()) == max(taken.values())
