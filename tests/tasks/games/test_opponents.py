from functools import cache
from random import Random

import pytest

from rlmodules.errors import ConfigError
from rlmodules.tasks.games import ConnectFour, TicTacToe, opponents
from rlmodules.tasks.games.opponents import Perfect, Search


class TwoInARow(TicTacToe):
    """After the first move, each player moves twice."""

    def player(self, state):
        return (10 - state.count(".")) // 2 % 2


def positions(game, games):
    random = Random(0)
    for _ in range(games):
        state = game.start()
        while moves := game.legal(state):
            yield state
            state = game.play(state, random.choice(moves))


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("make", [Perfect, lambda game: Search(game, 9)], ids=["perfect", "depth 9"])
def test_the_perfect_opponent_never_loses_whatever_either_side_draws(make, side):
    game = TicTacToe()
    opponent = make(game)

    @cache
    def winners(state):
        if game.is_over(state):
            return {game.winner(state)}
        moves = opponent(state) if game.player(state) == side else game.legal(state)
        return set().union(*(winners(game.play(state, move)) for move in moves))

    assert winners(game.start()) == {side, None}


@pytest.mark.parametrize("game", [TicTacToe(), TwoInARow(), ConnectFour(5, 4)], ids=lambda game: type(game).__name__)
@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_search_finds_all_the_moves_that_plain_minimax_does(game, depth):
    @cache
    def value(state, left):
        if game.winner(state) is not None:
            return (left + 1) * (1 - 2 * game.winner(state))
        values = [value(game.play(state, move), left - 1) for move in game.moves(state) if left]
        return (min if game.player(state) else max)(values, default=0)

    search = Search(game, depth)
    for state in positions(game, 8):
        best = [move for move in game.moves(state) if value(game.play(state, move), depth - 1) == value(state, depth)]
        assert search(state) == best


def test_a_search_that_outgrows_its_limit_looks_less_far(monkeypatch):
    game = ConnectFour()
    deep, shallow = Search(game, 6), Search(game, 2)
    monkeypatch.setattr(opponents, "MAX_POSITIONS", 60)
    state = game.replay("4455")[-1]
    assert deep(state) == shallow(state) == list("1234567")
    monkeypatch.undo()
    assert Search(game, 6)(state) == ["3", "6"]


def test_a_game_that_may_never_end_is_not_solved():
    class Endless(TicTacToe):
        def play(self, state, move):
            return state

    with pytest.raises(ConfigError, match="always ends"):
        Perfect(Endless())
