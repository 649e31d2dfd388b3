"""The library's sudokus, seed for seed, found with bit masks. Its own search would delay the start of a run."""

from functools import cache
from random import Random
from typing import Any
from unittest.mock import patch

from rlmodules.tasks.gym.generators import stock
from rlmodules.tasks.source import Item

Board = list[list[int]]
Cell = tuple[int, int, int]
"""Its row, 9 + its column and 18 + its box, which index the masks of used digits."""

_CELLS = [(row, 9 + column, 18 + row // 3 * 3 + column // 3) for row in range(9) for column in range(9)]


@cache
def _unused(mask: int) -> tuple[int, ...]:
    """In the order of a set, because the library tries them so, and that decides which grid a seed gives."""
    return tuple(set(range(1, 10)) - {digit for digit in range(10) if (mask | 1) >> digit & 1})


class _Grid:
    def __init__(self, board: Board) -> None:
        self.digits = dict(zip(_CELLS, [*row for row in board], strict=True))
        self.used = [0] * 27
        for cell, digit in self.digits.items():
            self.toggle(cell, digit)

    def toggle(self, cell: Cell, digit: int) -> None:
        for unit in cell:
            self.used[unit] ^= 1 << digit

    def options(self, cell: Cell) -> tuple[int, ...]:
        return _unused(self.used[cell[0]] | self.used[cell[1]] | self.used[cell[2]])

    def completion(self, empty: list[Cell], in_order: bool = False) -> dict[Cell, int] | None:
        """Digits for the `empty` cells. The search is quicker if it may take the tightest cell first."""
        if not empty:
            return {}
        cell, fewest = empty[0], 10
        for other in () if in_order else empty:
            if (count := len(self.options(other))) < fewest:
                cell, fewest = other, count
                if count < 2:
                    break
        return self.first_of(cell, self.options(cell), [other for other in empty if other is not cell], in_order)

    def first_of(
        self, cell: Cell, digits: tuple[int, ...], empty: list[Cell], in_order: bool = False
    ) -> dict[Cell, int] | None:
        for digit in digits:
            self.toggle(cell, digit)
            rest = self.completion(empty, in_order)
            self.toggle(cell, digit)
            if rest is not None:
                return rest | {cell: digit}
        return None

    def board(self, changes: dict[Cell, int]) -> Board:
        digits = list((self.digits | changes).values())
        return [digits[start : start + 9] for start in range(0, 81, 9)]


def _solve(board: Board) -> None:
    grid = _Grid(board)
    board[:] = grid.board(grid.completion([cell for cell in _CELLS if not grid.digits[cell]], in_order=True) or {})


def _puzzle(solved: Board, size: int, random: Random) -> Board:
    """A clue goes if no other digit in its place leads to a solution."""
    grid, cells = _Grid(solved), list(_CELLS)
    random.shuffle(cells)
    empty: list[Cell] = []
    for cell in cells:
        clue = grid.digits[cell]
        grid.toggle(cell, clue)
        if grid.first_of(cell, tuple(digit for digit in grid.options(cell) if digit != clue), empty):
            grid.toggle(cell, clue)
            continue
        empty.append(cell)
        if len(empty) == size:
            break
    return grid.board(dict.fromkeys(empty, 0))


def generate(dataset: Any, seed: int) -> Item | None:
    with patch.object(dataset, "_solve", _solve), patch.object(dataset, "_create_puzzle", _puzzle):
        return stock(dataset, seed)
