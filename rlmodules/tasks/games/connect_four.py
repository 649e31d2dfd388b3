from rlmodules.errors import require
from rlmodules.tasks.games.game import Game
from rlmodules.tasks.games.source import GAMES

MARKS, EMPTY = "XO", "."

Discs = tuple[int, int]
"""Each player's discs as bits, column by column from the bottom. A spare bit tops each column, so no line wraps."""


@GAMES.register("connect_four")
class ConnectFour(Game[Discs]):
    """Drop discs into columns to get four in a line."""

    def __init__(self, columns: int = 7, rows: int = 6) -> None:
        for name, size in ("columns", columns), ("rows", rows):
            require(type(size) is int and 2 <= size <= 9, f"{name} must be a whole number from 2 to 9.")
        self.rows, self.height = rows, rows + 1
        self.bottoms = {str(column + 1): 1 << column * self.height for column in range(columns)}
        self.rules = (
            f"Play Connect Four. A move is a column, 1 to {columns} from the left, and your disc falls to its lowest "
            "free cell. Four in a line wins."
        )

    def start(self) -> Discs:
        return 0, 0

    def player(self, state: Discs) -> int:
        return (state[0] | state[1]).bit_count() % 2

    def moves(self, state: Discs) -> list[str]:
        tops = (state[0] | state[1]) >> self.rows - 1
        return [move for move, bottom in self.bottoms.items() if not tops & bottom]

    def play(self, state: Discs, move: str) -> Discs:
        taken = state[0] | state[1]
        disc = (taken + self.bottoms[move]) & ~taken  # the carry stops at the column's lowest free cell
        return (state[0], state[1] | disc) if self.player(state) else (state[0] | disc, state[1])

    def winner(self, state: Discs) -> int | None:
        player = 1 - self.player(state)  # only the last move can have made a line
        for step in 1, self.height - 1, self.height, self.height + 1:
            pairs = state[player] & state[player] >> step
            if pairs & pairs >> 2 * step:
                return player
        return None

    def show(self, state: Discs) -> str:
        def mark(cell: int) -> str:
            return next((mark for mark, discs in zip(MARKS, state, strict=True) if discs & cell), EMPTY)

        rows = [" ".join(mark(bottom << row) for bottom in self.bottoms.values()) for row in reversed(range(self.rows))]
        return "\n".join([*rows, f"You are {MARKS[self.player(state)]}. Free: {' '.join(self.moves(state))}"])
