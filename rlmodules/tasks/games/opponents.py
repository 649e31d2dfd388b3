"""Opponents for any game. Each gives the moves that it finds best in a state, and the match draws one of them."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from rlmodules.errors import require
from rlmodules.tasks.games.game import Game

Opponent = Callable[[Any], Sequence[str]]

MAX_POSITIONS = 100_000  # for one move of a search, and for the whole game of the perfect player
MAX_DEPTH = 20
BEYOND = MAX_DEPTH + 2  # above the value of any win


class _TooLong(Exception):
    pass


class Search:
    """Looks `depth` moves ahead, counting both players'. It prefers a quicker win and a slower loss."""

    def __init__(self, game: Game[Any], depth: int) -> None:
        require(type(depth) is int and 1 <= depth <= MAX_DEPTH, f"depth must be a whole number from 1 to {MAX_DEPTH}.")
        self.game, self.depth = game, depth
        self._cached = lru_cache(maxsize=2**16)(self._deepest)
        require(
            self._cached(game.start())[0] == depth,
            f"a search to depth {depth} takes over {MAX_POSITIONS:,} positions for one move. Lower depth.",
        )

    def __call__(self, state: Hashable) -> Sequence[str]:
        return self._cached(state)[1]

    def _deepest(self, state: Hashable) -> tuple[int, Sequence[str]]:
        """The depth that was reached, and its moves. The limit is no time, so that the moves are always the same."""
        found, budget = (0, self.game.legal(state)), iter(range(MAX_POSITIONS))
        with suppress(_TooLong):
            for depth in range(2 - self.depth % 2, self.depth + 1, 2):
                found = depth, self._best(state, depth, budget)
        return found

    def _best(self, state: Hashable, depth: int, budget: Iterator[int]) -> list[str]:
        game, best, values = self.game, -BEYOND, {}
        for move in game.moves(state):
            # The window opens just below the best value so far, which keeps ties exact.
            values[move] = self._value(game.play(state, move), game.player(state), depth - 1, best - 1, BEYOND, budget)
            best = max(best, values[move])
        return [move for move, value in values.items() if value == best]

    def _value(self, state: Hashable, player: int, depth: int, low: int, high: int, budget: Iterator[int]) -> int:
        """For `player`, by alpha-beta. It is exact between `low` and `high`, and a bound outside them."""
        game = self.game
        if next(budget, None) is None:
            raise _TooLong
        if (winner := game.winner(state)) is not None:
            return depth + 1 if winner == player else -depth - 1
        if not depth or not (moves := game.moves(state)):
            return 0
        own_turn = game.player(state) == player
        for move in moves:
            value = self._value(game.play(state, move), player, depth - 1, low, high, budget)
            low, high = (max(low, value), high) if own_turn else (low, min(high, value))
            if low >= high:
                break
        return low if own_turn else high


class Perfect:
    """Solves the whole game once, and plays any move that keeps the best result."""

    def __init__(self, game: Game[Any]) -> None:
        self.game = game
        self.values: dict[Hashable, int] = {}
        """With best play: 1 if player 0 wins, -1 if player 1 does, and 0 for a draw."""
        self._solve(game.start(), 0)

    def __call__(self, state: Hashable) -> Sequence[str]:
        game = self.game
        return [move for move in game.legal(state) if self.values[game.play(state, move)] == self.values[state]]

    def _solve(self, state: Hashable, length: int) -> int:
        game = self.game
        if state not in self.values:
            require(
                len(self.values) < MAX_POSITIONS and length <= game.max_moves,
                f"the perfect opponent needs a game that always ends and has at most {MAX_POSITIONS:,} positions. "
                "Use opponent search, with a depth.",
            )
            if moves := game.legal(state):
                values = [self._solve(game.play(state, move), length + 1) for move in moves]
                self.values[state] = min(values) if game.player(state) else max(values)
            else:
                self.values[state] = {0: 1, 1: -1, None: 0}[game.winner(state)]
        return self.values[state]
