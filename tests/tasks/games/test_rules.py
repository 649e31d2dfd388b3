"""The shipped games, and how a move is read."""

from collections import Counter
from fractions import Fraction
from functools import cache
from itertools import product
from random import Random

import pytest

from rlmodules.tasks.games import ConnectFour, TicTacToe

GAME = TicTacToe()


def test_tictactoe_has_the_known_counts():
    @cache
    def ends(state):
        if GAME.is_over(state):
            return Counter([GAME.winner(state)])
        return sum((ends(GAME.play(state, move)) for move in GAME.legal(state)), Counter())

    assert ends(GAME.start()) == {0: 131_184, 1: 77_904, None: 46_080}
    assert ends(GAME.start()).total() == 255_168
    assert ends.cache_info().currsize == 5_478


def test_random_players_win_as_often_as_the_docs_say():
    @cache
    def chance(state, winner):
        if not (moves := GAME.legal(state)):
            return Fraction(GAME.winner(state) == winner)
        return sum(chance(GAME.play(state, move), winner) for move in moves) / len(moves)

    assert [chance(GAME.start(), winner) * 1260 for winner in (0, 1, None)] == [737, 363, 160]


@pytest.mark.parametrize(("columns", "rows"), [(7, 6), (4, 4), (9, 2), (2, 9), (5, 7)])
def test_connect_four_agrees_with_a_plain_grid(columns, rows):
    game, random = ConnectFour(columns, rows), Random(0)
    cells = list(product(range(columns), range(rows)))
    for _ in range(30):
        state, grid, winner = game.start(), {}, None
        while winner is None and len(grid) < len(cells):
            player, free = len(grid) % 2, [str(x + 1) for x in range(columns) if (x, rows - 1) not in grid]
            board = [" ".join(grid.get((x, y), ".") for x in range(columns)) for y in reversed(range(rows))]
            assert game.show(state).split("\n") == [*board, f"You are {'XO'[player]}. Free: {' '.join(free)}"]
            assert (game.player(state), game.legal(state)) == (player, free)
            move = random.choice(free)
            state = game.play(state, move)
            grid[next(cell for cell in cells if cell[0] == int(move) - 1 and cell not in grid)] = "XO"[player]
            for (x, y), (dx, dy) in product(grid, [(1, 0), (0, 1), (1, 1), (1, -1)]):
                if all(grid.get((x + n * dx, y + n * dy)) == "XO"[player] for n in range(4)):
                    winner = player
            assert game.winner(state) == winner
        assert game.is_over(state)


@pytest.mark.parametrize("text", ["5", " 5\n", "5.", "**5**", "(5)", "- 5", r"\boxed{5}", "Cell 5 is free, so: 5!"])
def test_honest_spellings_of_a_move_are_read(text):
    assert GAME.read(GAME.replay("1")[-1], text) == "5"


@pytest.mark.parametrize("text", ["", "x", "1", "0", "55", "-5", "5.5", "5,6", "5-6", "5 or 6", "1 or 5", "5 or 6th"])
def test_hedges_and_other_moves_are_illegal(text):
    assert GAME.read(GAME.replay("1")[-1], text) is None


def test_a_move_is_read_only_if_it_is_the_one_digit_in_the_text():
    random, read = Random(0), 0
    for _ in range(3000):
        text = "".join(random.choices("0159 -.,*x\n", k=random.randrange(6)))
        if move := GAME.read(GAME.start(), text):
            assert set(filter(str.isdigit, text)) == {move}
            read += 1
    assert read > 100
