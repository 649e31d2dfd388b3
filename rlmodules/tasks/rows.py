"""A row of a user's table, which finds its columns in any letter case and names its place in errors."""

import json
import math
import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from rlmodules.errors import ConfigError


class Row(dict[str, Any]):
    """The keys are the columns as they are written. `subset` is the name of its file or subfolder, within a folder."""

    __slots__ = ("file", "number", "subset", "unit")

    def __init__(
        self, values: dict[str, Any], file: str, number: int = 0, unit: str = "line", subset: str = ""
    ) -> None:
        dict.__init__(self, values)
        self.file, self.number, self.unit, self.subset = file, number, unit, subset

    def error(self, message: str) -> ConfigError:
        return ConfigError(f"{self.file}{f', {self.unit} {self.number}' if self.number else ''}: {message}")

    def column(self, *names: str) -> str | None:
        """The first of `names` that is a column, as the row spells it."""
        return _find(tuple(self), names)

    def filled(self, *names: str) -> str | None:
        """Likewise, but not an empty one. A table that joins several kinds of rows has the columns of them all."""
        columns = filter(None, map(self.column, names))
        return next((c for c in columns if isinstance(self[c], list | dict) or as_text(self[c])), None)

    def value(self, *names: str) -> Any:
        """The value in the first of `names` that is a column. One must be."""
        if (column := _find(tuple(self), names)) is None:
            raise self.error(f"there is no column {' or '.join(map(repr, names))}. It has {list(self)!r:.300}.")
        return self[column]

    def text(self, *names: str) -> str:
        """Likewise, as text, which must not be blank."""
        if text := as_text(self.value(*names)):
            return text
        raise self.error(f"the column '{self.column(*names)}' is empty.")

    def prose(self, *names: str) -> str:
        """Likewise, for a question, which is never a list or an object."""
        if isinstance(self.value(*names), list | dict):
            raise self.error(
                f"the column '{self.column(*names)}' holds a list or an object, and not text. "
                "Save one question a row: in pandas, with orient='records'."
            )
        return self.text(*names)


def as_text(value: Any) -> str:
    """A cell as its author wrote it, without the space round it. A missing value gives ""."""
    if isinstance(value, bytes):  # as older Parquet writers store text
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return value.strip().replace("\r\n", "\n")
    if isinstance(value, float) and not math.isinf(value):
        return "" if math.isnan(value) else format(Decimal(repr(value)), "f")
    return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def plain(name: str) -> str:
    """A column's name, whatever its letter case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@lru_cache(maxsize=1024)
def _find(columns: tuple[str, ...], names: tuple[str, ...]) -> str | None:
    spellings = {plain(column): column for column in columns}
    return next(
        (name if name in columns else spellings[plain(name)] for name in names if plain(name) in spellings), None
    )
