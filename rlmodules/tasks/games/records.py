"""Recorded games in JSON: our own format, and that of the LLM Game Benchmark. Each one is replayed as it loads."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rlmodules.errors import ConfigError, require, unknown
from rlmodules.tasks.games.game import SIDES, Game

RESULTS = (*SIDES, "draw", "unfinished")
SUFFIXES = (".json", ".jsonl")
NAMED_RESULTS = {"winner1st": "first", "winner2nd": "second", "draw": "draw"} | dict.fromkeys(
    ("disqualified1st", "disqualified2nd", "networkerror"), "unfinished"
)


class Record(NamedTuple):
    moves: list[str]
    result: str


def load_records(game: Game[Any], path: str) -> list[Record]:
    """The games of a file, or of every JSON file in a folder and below it."""
    root = Path(path).expanduser()
    require(root.exists(), f"'{path}' does not exist. Recorded games come from a JSON file or a folder of them.")
    files = [root] if root.is_file() else sorted(file for file in root.rglob("*") if _holds_games(file, root))
    records = []
    for file in files:
        for name, entry in _entries(file):
            with _naming(f"{file}, game {name}"):
                moves, recorded = _benchmark_game(game, name, entry) if isinstance(entry, list) else _own_game(entry)
                result = game.result(moves)
                require(recorded in (None, result), f"its result is recorded as {recorded}, but replays as {result}.")
            records.append(Record(moves, result))
    require(records, f"'{path}' holds no recorded games.")
    return records


def _holds_games(file: Path, root: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(root).parts)
    return file.suffix.lower() in SUFFIXES and file.is_file() and not hidden


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except (ConfigError, json.JSONDecodeError, UnicodeError, OSError, RecursionError) as error:
        raise ConfigError(f"{place}: {error}") from error


def _entries(file: Path) -> list[tuple[str, Any]]:
    """Each game with its name, which is its number if it has no other."""
    with _naming(f"{file} cannot be read as JSON"):
        text = file.read_text(encoding="utf-8-sig")
        if file.suffix.lower() != ".jsonl":
            content = json.loads(text)
            if isinstance(content, dict) and "moves" not in map(str.lower, content):
                return list(content.items())
            games = content if isinstance(content, list) else [content]
            return [(str(number), entry) for number, entry in enumerate(games, 1)]
    entries = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            with _naming(f"{file}, line {number}, cannot be read as JSON"):
                entries.append((str(number), json.loads(line)))
    return entries


def _fields(entry: Any) -> dict[str, Any]:
    return {name.lower(): value for name, value in entry.items()} if isinstance(entry, dict) else {}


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
        if str(fields["outcome"]).lower() == "valid":
            moves.append(game.move_at(fields["row"], fields["column"]))
            players.append(fields["player"])
    for number, (state, player) in enumerate(zip(game.replay(moves), players, strict=False), 1):
        require(game.player(state) + 1 == player, f"move {number} is by player {player}, whose turn it is not.")
    return moves, next((NAMED_RESULTS[word] for word in re.split(r"[\W_]", name)[::-1] if word in NAMED_RESULTS), None)
