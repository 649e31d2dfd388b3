from functools import cache

from rlmodules.errors import require
from rlmodules.tasks.games.game import Game
from rlmodules.tasks.games.source import GAMES

MARKS, EMPTY = "XO", "."
LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))


@cache
def _winner(board: str) -> int | None:
    return next((MARKS.index(board[a]) for a, b, c in LINES if board[a] == board[b] == board[c] != EMPTY), None)


@GAMES.register("tictactoe")
class TicTacToe(Game[str]):
    """Three in a row on a 3 by 3 board.

    A state is its nine cells, row by row.
    """

    rules = "Play tic-tac-toe. The cells are 1 to 9, row by row. Three in a line wins."
    levels = ({"opponent": "random"}, {"opponent": "search", "depth": 2}, {"opponent": "perfect"})

    def start(self) -> str:
        return EMPTY * 9

    def player(self, state: str) -> int:
        return (9 - state.count(EMPTY)) % 2

    def moves(self, state: str) -> list[str]:
        return [str(number) for number, cell in enumerate(state, 1) if cell == EMPTY]

    def play(self, state: str, move: str) -> str:
        return state[: int(move) - 1] + MARKS[self.player(state)] + state[int(move) :]

    def winner(self, state: str) -> int | None:
        return _winner(state)

    def show(self, state: str) -> str:
        # The free cells come last, where a small model finds them easiest to copy.
        rows = "\n".join(" ".join(state[start : start + 3]) for start in (0, 3, 6))
        return f"{rows}\nYou are {MARKS[self.player(state)]}. Free: {' '.join(self.moves(state))}"

    def move_at(self, row: int, column: int) -> str:
        require(1 <= row <= 3 and 1 <= column <= 3, f"row {row}, column {column} is not on the board.")
        return str(3 * (row - 1) + column)
