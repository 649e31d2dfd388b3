"""Recorded games in JSON: our own format, and that of the LLM Game Benchmark. Each one is replayed as it loads."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from rlmodules.errors import ConfigError, require, unknown
from rlmodules.tasks.folders import Files, Part, visible_files
from rlmodules.tasks.games.game import SIDES, Game
from rlmodules.tasks.rows import plain
from rlmodules.tasks.tables import read_records

RESULTS = (*SIDES, "draw", "unfinished")
SUFFIXES = (".json", ".jsonl", ".ndjson")
NAMED_RESULTS = {"winner1st": "first", "winner2nd": "second", "draw": "draw"} | dict.fromkeys(
    ("disqualified1st", "disqualified2nd", "networkerror"), "unfinished"
)


class Record(NamedTuple):
    moves: list[str]
    result: str


def game_files(path: str) -> Files:
    root = Path(path).expanduser()
    require(root.exists(), f"'{path}' does not exist. Recorded games come from a JSON file or a folder of them.")
    return Files(root, visible_files(root, SUFFIXES))


def load_records(game: Game[Any], path: str, part: Part = "train") -> list[Record]:
    """The games of a file, or of the JSON files in a folder and below it. `part` chooses the split, if it has both."""
    records = []
    for file in game_files(path).of(part):
        for name, entry in _entries(file):
            try:
                moves, recorded = _benchmark_game(game, name, entry) if isinstance(entry, list) else _own_game(entry)
                result = game.result(moves)
                require(recorded in (None, result), f"its result is recorded as {recorded}, but replays as {result}.")
            except ConfigError as error:
                raise ConfigError(f"{file}, game {name}: {error}") from error
            records.append(Record(moves, result))
    require(records, f"'{path}' holds no recorded games.")
    return records


def _entries(file: Path) -> list[tuple[str, Any]]:
    """Each game with its name, which is its number if it has no other."""
    entries = {str(number): entry for _, number, entry in read_records(file)}
    match list(entries.values()):
        case [first, *_] if {"player", "outcome"} <= _fields(first).keys() and "moves" not in _fields(first):
            return [("1", list(entries.values()))]  # the tries of one game of the benchmark
        case [dict(named)] if "moves" not in _fields(named):
            return list(named.items())
    return list(entries.items())


def _fields(entry: Any) -> dict[str, Any]:
    return {plain(name): value for name, value in entry.items()} if isinstance(entry, dict) else {}


def _own_game(entry: Any) -> tuple[list[str], str | None]:
    fields = _fields(entry)
    require(isinstance(fields.get("moves"), list), 'a game is an object with a list of "moves".')
    result = None if fields.get("result") is None else str(fields["result"]).strip().lower()
    if result is not None and result not in RESULTS:
        raise unknown("result", result, RESULTS)
    return [f"{move:.15g}" if isinstance(move, float) else str(move).strip() for move in fields["moves"]], result


def _benchmark_game(game: Game[Any], name: str, entries: list[Any]) -> tuple[list[str], str | None]:
    """The benchmark also records the tries that it refused, after which the same player goes again."""
    moves, players = [], []
    for fields in map(_fields, entries):
        require(
            all(type(fields.get(key)) is int for key in ("player", "row", "column")) and "outcome" in fields,
            'a game is an object with a list of "moves", or a list of objects with Player, Row, Column and Outcome.',
        )
        if str(fields["outcome"]).strip().lower() == "valid":
            moves.append(game.move_at(fields["row"], fields["column"]))
            players.append(fields["player"])
    for number, (state, player) in enumerate(zip(game.replay(moves), players, strict=False), 1):
        require(game.player(state) + 1 == player, f"move {number} is by player {player}, whose turn it is not.")
    return moves, next((NAMED_RESULTS[word] for word in re.split(r"[\W_]", name)[::-1] if word in NAMED_RESULTS), None)
