"""The rules of a game for two players, 0 and 1, who take turns and see everything."""

import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from rlmodules.errors import ConfigError, require

SIDES = ("first", "second")
"""The names of players 0 and 1."""


class Game[State: Hashable](ABC):
    """States are hashable and never changed in place. The constructor takes the game's own options."""

    rules: str = ""
    """Opens the prompt."""
    move_pattern: str = r"-?\d+(?:[^\w\s]+\d+)*"
    """Matches whatever looks like a move, legal or not. This one reads 5, but also -5 and 5.5, as one move."""
    max_moves: int = 200
    """A game that lasts this long, counting both players' moves, is a draw."""
    levels: Sequence[dict[str, Any]] = (
        {"opponent": "random"},
        {"opponent": "search", "depth": 2},
        {"opponent": "search", "depth": 4},
    )
    """The levels when the config gives neither levels nor an opponent."""

    @abstractmethod
    def start(self) -> State: ...

    @abstractmethod
    def player(self, state: State) -> int:
        """The player to move."""

    @abstractmethod
    def moves(self, state: State) -> Sequence[str]:
        """The legal moves while nobody has won, in a fixed order. Having none is a draw."""

    @abstractmethod
    def play(self, state: State, move: str) -> State:
        """The state after a legal move."""

    @abstractmethod
    def winner(self, state: State) -> int | None: ...

    @abstractmethod
    def show(self, state: State) -> str:
        """What the player to move reads."""

    def legal(self, state: State) -> Sequence[str]:
        return self.moves(state) if self.winner(state) is None else ()

    def is_over(self, state: State) -> bool:
        return not self.legal(state)

    def read(self, state: State, text: str) -> str | None:
        """The legal move that `text` names, in any letter case. None if it names another, several or none."""
        named = {match[0].casefold() for match in re.finditer(self.move_pattern, text, re.IGNORECASE)}
        return next((move for move in self.legal(state) if named == {move.casefold()}), None)

    def replay(self, moves: Iterable[str]) -> list[State]:
        """The start, and the state after each move."""
        states = [self.start()]
        for number, move in enumerate(moves, 1):
            legal = self.legal(states[-1])
            require(legal and number <= self.max_moves, f"move {number} comes after the end of the game.")
            require(move in legal, f"move {number}, {move!r:.40}, is not one of the legal moves: {', '.join(legal)}.")
            states.append(self.play(states[-1], move))
        return states

    def result(self, moves: Sequence[str]) -> str:
        """Of a recorded game: first or second for the winner, draw or unfinished."""
        end = self.replay(moves)[-1]
        if (winner := self.winner(end)) is not None:
            return SIDES[winner]
        return "draw" if self.is_over(end) or len(moves) == self.max_moves else "unfinished"

    def move_at(self, row: int, column: int) -> str:
        """The move that a record names by its row and column, counted from 1."""
        raise ConfigError(f"its moves are rows and columns, which {type(self).__name__} does not take.")
