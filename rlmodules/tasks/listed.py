"""Tasks whose problems are the rows of a file, a folder or a hub data set."""

import os
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any

from rlmodules.errors import ConfigError, require
from rlmodules.registry import check_options
from rlmodules.tasks.folders import Part, natural
from rlmodules.tasks.rows import Row, as_text
from rlmodules.tasks.source import Item, Source
from rlmodules.tasks.tables import has_test_split, read_table, with_all_splits

Listing = tuple[list[Item], dict[str, list[Item]]]
"""All items in order, and those of each level."""

AUTO = "auto"
LEVEL_COLUMNS = ("level", "difficulty")
MAX_LEVELS = 100
MAX_KEPT = 8
_BY_DIFFICULTY = (
    *("trivial", "very easy", "beginner", "introductory", "basic", "simple", "easy", "low"),
    *("normal", "medium", "moderate", "intermediate", "interview", "medium hard"),
    *("hard", "high", "difficult", "advanced", "competition", "very hard", "expert"),
)
_PLACEHOLDER = re.compile(r"nan|null|[#<]?n[/.]?a[.>]?|-?inf(?:inity)?|[-?.\u2013\u2014]+|#[a-z/0]+[!?]")
_KEPT: dict[str, Listing] = {}
"""The latest listings, so that the levels of a task read their file once."""
_SCANS: dict[str, Any] = {}
"""What is known of each path. A task makes all its levels before any reads, so they share it. A new source ends it."""


@dataclass
class FileSource(Source):
    """A subclass defines `item` and `verify`. It is a dataclass too, and its fields are further options.

    Args:
        path: A file, a folder or a hub data set.
        test_path: The test problems. Null takes the test split of `path`, or else sets some rows aside.
        level: The level, or the list of levels, whose rows to take. Null takes all rows.
        level_column: `auto` is `level` or `difficulty`, or else a folder's files. Null gives a single level.
    """

    path: str | None = None
    test_path: str | None = None
    level: Any = None
    level_column: str | None = AUTO

    def __post_init__(self) -> None:
        _SCANS.clear()
        generates = type(self).generate is not Source.generate
        require(self.path is not None or generates, "Set data.task.path to a file, a folder or a hub data set.")
        for name in "test_path", "level":
            require(self.path is not None or getattr(self, name) is None, f"{name} needs data.task.path.")
        require(self.level != [], "level is an empty list.")

    @abstractmethod
    def item(self, row: Row) -> Item | None:
        """The problem in a row, or None to pass over it. A broken row raises `row.error(...)`."""

    def columns(self) -> Sequence[str]:
        """Names that a CSV file's header may have. They tell it from a title above it."""
        return ()

    def read(self, path: str, part: Part) -> Iterable[Row]:
        """The rows at `path`. `part` chooses the split, where it has both."""
        return read_table(path, part, self.columns())

    def has_test_split(self, path: str) -> bool:
        """Whether `path` has a test split besides its training rows."""
        return has_test_split(path)

    def level_name(self, row: Row) -> str:
        """The name of the row's level, or "" for none."""
        if self.level_column != AUTO:
            return row.text(self.level_column) if self.level_column else ""
        return row.text(*LEVEL_COLUMNS) if row.column(*LEVEL_COLUMNS) else row.subset

    @classmethod
    def default_levels(cls, options: dict[str, Any]) -> list[dict[str, Any]]:
        trained, held_out = cls._level_names(options)
        return [{"level": name} for name in trained] if len(trained + held_out) > 1 else [{}]

    @classmethod
    def default_test_levels(cls, options: dict[str, Any]) -> list[dict[str, Any]]:
        return [{"level": name} for name in cls._level_names(options)[1]]

    @classmethod
    def covers(cls, test_level: dict[str, Any], level: dict[str, Any]) -> bool:
        if (names := _names(level.get("level"))) and set(names) <= set(_names(test_level.get("level"))):
            level = level | {"level": test_level["level"]}
        return super().covers(test_level, level)

    @classmethod
    def _level_names(cls, options: dict[str, Any]) -> tuple[list[str], list[str]]:
        """Easiest first: those with training rows, and those with test rows alone."""
        check_options(cls, options)
        source = cls(**options)
        if source.path is None or source.level is not None:
            return [], []
        trained, tests = source._listing(source.path, "train")[1], source._test_listing()
        require(
            len(trained) <= MAX_LEVELS,
            f"{source.path} has {len(trained)} levels, and the limit is {MAX_LEVELS}. "
            "Group them in data.task.levels, or set the option level_column to null.",
        )
        held_out = tests[1].keys() - trained.keys() if tests and "" not in {*trained, *tests[1]} else ()
        return _in_order(trained), _in_order(held_out)

    def rows(self) -> Sequence[Item] | None:
        if self.path is None:
            return None
        listing = self._listing(self.path, "train")
        if missing := [name for name in _names(self.level) if name not in listing[1]]:
            tests = self._test_listing()
            known = _in_order({*listing[1], *(tests[1] if tests else ())} - {""})
            if missing := [name for name in missing if name not in known]:
                has = f"Its levels are {', '.join(known)}." if known else "It has no level column."
                raise ConfigError(f"{self.path} has no rows of level {missing[0]}. {has}")
        return self._select(listing) or self.test_rows() or []

    def test_rows(self) -> Sequence[Item] | None:
        if (tests := self._test_listing()) is None:
            return None
        require(
            self.level is None or "" not in tests[1],
            f"{self.test_path or self.path} has test rows without a level, though the training rows have levels. "
            "Add the column, or set the option level_column to null.",
        )
        return self._select(tests) or None

    def _select(self, listing: Listing) -> list[Item]:
        items, levels = listing
        return items if self.level is None else [*levels.get(name, ()) for name in _names(self.level)]

    def _test_listing(self) -> Listing | None:
        whole = self.path and with_all_splits(self.path)
        path = self.test_path or (whole if whole and self._scan(self.has_test_split, whole) else None)
        return self._listing(path, "test") if path else None

    def _key(self, path: str, *names: object) -> str:
        """The same for the levels of a task."""
        options = [getattr(self, f.name) for f in fields(self) if f.name not in ("path", "test_path", "level")]
        return repr((id(type(self)), options, os.path.abspath(path), names))

    def _scan[T](self, scan: Callable[[str], T], path: str) -> T:
        if (found := _SCANS.get(key := self._key(path, scan.__name__))) is None:
            found = _SCANS[key] = scan(path)
        return found

    def _listing(self, path: str, part: Part) -> Listing:
        key = self._key(path, part, self._scan(_stamp, path))
        if key not in _KEPT:
            items: list[Item] = []
            levels: dict[str, list[Item]] = {}
            for row in self.read(path, part):
                if item := self.item(row):
                    items.append(item)
                    levels.setdefault(name := _canonical(self.level_name(row)), []).append(item)
                    if _PLACEHOLDER.fullmatch(name):
                        raise row.error(f"'{self.level_name(row)}' is no level.")
                    if "" in levels and len(levels) > 1:
                        other = "none" if name else "one"
                        raise row.error(f"it has {'a' if name else 'no'} level, though earlier rows have {other}.")
            _KEPT[key] = items, levels
            if len(_KEPT) > MAX_KEPT:
                del _KEPT[next(iter(_KEPT))]
        return _KEPT[key]


def _stamp(path: str) -> int:
    """Changes when a file at `path` does."""
    root = Path(path).expanduser()
    stats = [file.stat() for file in (root, *(root.rglob("*") if root.is_dir() else ())) if file.exists()]
    return hash(tuple((stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats))


def _names(level: Any) -> list[str]:
    """Of the levels that the option `level` chooses."""
    levels = level if isinstance(level, list | tuple) else [level] * (level is not None)
    return list(dict.fromkeys(_canonical(as_text(level)) for level in levels))


@lru_cache(maxsize=1024)
def _canonical(text: str) -> str:
    """The same for 3, 3.0, "03", "Level 3" and "level_3"."""
    text = unicodedata.normalize("NFKC", text)
    return re.sub(r"^(?:level[ -]*)?0*(\d+)(?:\.0+)?$", r"\1", text.casefold().replace("_", " "))


def _in_order(names: Iterable[str]) -> list[str]:
    ranks = {name: rank for rank, name in enumerate(_BY_DIFFICULTY)}
    return sorted(names, key=lambda name: (ranks.get(name.replace("-", " "), len(ranks)), natural(name)))
