"""The one reader of users' tables: JSON Lines, JSON, CSV, TSV and Parquet files, folders of them, and hub data sets."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, TextIO

lazy import datasets
lazy from pyarrow import ArrowException, parquet, types

from rlmodules.errors import ConfigError, require
from rlmodules.tasks.folders import Files, Part, has_both, subset_of, visible_files
from rlmodules.tasks.rows import Row, plain

Numbered = Iterator[tuple[str, int, Any]]
"""Records, each after its place in the file, such as "line", 3."""

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 20
_HUB = re.compile(r"(\w[\w.-]*/[\w.-]+)(?::([^:]*)(?::(.+))?)?")


def read_table(path: str, part: Part = "train", columns: Collection[str] = (), with_unnamed: bool = False) -> list[Row]:
    """The rows of a file, a folder or a hub data set (`owner/name[:subset[:split]]`).

    Args:
        part: Which split to read, where `path` has both.
        columns: Names that the header may have. They tell it from a title above it.
        with_unnamed: In a folder without training files, also read those whose names give no split.
    """
    if hub := _hub(path):
        splits = _load_hub(path, *hub)
        require(len(splits) == 1 or part in splits, f"{path} has the splits {list(splits)}. Name one after the subset.")
        split = part if part in splits else next(iter(splits))
        path = f"The {split} split of {path}" if len(splits) > 1 else path
        rows = list(_rows(path, "", _arrow(splits[split].with_format("arrow")[:])))
    else:
        files = _files(path)
        chosen = files.of(part)
        if with_unnamed and part in files.splits and "train" not in files.splits:
            chosen = chosen + files.splits.get("", [])
        rows = [*_read_file(file, subset_of(file.relative_to(files.root)), columns) for file in chosen]
    require(rows, f"{path} has no rows.")
    return rows


def has_test_split(path: str) -> bool:
    """Whether `path` has a test split besides its training rows."""
    return has_both(_load_hub(path, *hub) if (hub := _hub(path)) else _files(path).splits)


def with_all_splits(path: str) -> str:
    """A hub data set without the split that `path` names, unless that takes in its test split."""
    name, subset, split = _hub(path) or (None, None, None)
    return f"{name}:{subset}".rstrip(":") if split and not re.search(r"\b(?:test|all)\b", split) else path


def _files(path: str) -> Files:
    root, endings = Path(path).expanduser(), ", ".join(_READERS)
    require(root.exists(), f"{path} does not exist.")
    require(root.is_dir() or root.suffix.lower() in _READERS, f"{path} is not a table: its name must end in {endings}.")
    files = Files(root, visible_files(root, _READERS))
    require(files.splits, f"The folder {path} has no file that ends in {endings}.")
    return files


def _read_file(file: Path, subset: str, columns: Collection[str]) -> list[Row]:
    rows = list(_rows(str(file), subset, read_records(file, columns)))
    require(rows, f"{file} has no rows.")
    return rows


def read_records(file: Path, columns: Collection[str] = ()) -> Numbered:
    """In JSON, they may be any values. A file whose name gives no format is read as JSON."""
    try:
        yield from _READERS.get(file.suffix.lower(), _json)(file, columns)
    except UnicodeDecodeError as error:
        raise ConfigError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error}") from error


def _rows(name: str, subset: str, records: Numbered) -> Iterator[Row]:
    for unit, number, record in records:
        if not isinstance(record, dict):
            raise ConfigError(f"{name}, {unit} {number}: a row must be an object with named columns.")
        yield Row(record, name, number, unit, subset)


def _json(file: Path, columns: Collection[str]) -> Numbered:
    """The content tells JSON Lines from one JSON value, since published files go by either name."""
    with file.open(encoding="utf-8-sig") as text:
        lines = ((number, line) for number, line in enumerate(text, 1) if not line.isspace())
        start = [line.strip().removeprefix("\ufeff") for _, line in islice(lines, 2)]
        text.seek(0)
        if start and _is_one_value(*start):
            whole = _parse(text.read(), file, 1)
            entries = whole if isinstance(whole, list) else [whole]
            yield from (("entry", number, entry) for number, entry in enumerate(entries, 1))
        else:
            yield from (("line", n, _parse(line, file, n)) for n, line in enumerate(text, 1) if not line.isspace())


def _is_one_value(first: str, second: str = "") -> bool:
    """Going by a file's first two lines."""
    if not second:
        return first.startswith("[")
    if _is_json(first):
        return False
    return first.startswith("[") or first.endswith(("{", "[")) or not _is_json(second)  # or else a line is broken


def _is_json(line: str) -> bool:
    with suppress(ValueError, RecursionError):
        json.loads(line)
        return True
    return False


def _parse(text: str, file: Path, line: int) -> Any:
    try:
        return json.loads(text.rstrip().removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise ConfigError(f"{file}, line {line + error.lineno - 1} is not valid JSON: {error.msg}.") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file}, line {line}: {error}") from error


def _csv(file: Path, columns: Collection[str]) -> Numbered:
    csv.field_size_limit(2**31 - 1)
    with file.open(encoding="utf-8-sig", newline="") as text:
        skipped, separator = _find_header(text, columns, "\t" if file.suffix.lower() == ".tsv" else ",")
        reader = csv.reader(islice(text, skipped, None), delimiter=separator, skipinitialspace=True, strict=True)
        line, names = skipped + 1, []
        try:
            header = [name.strip() for name in next(reader, [])]
            names = [plain(name) for name in header if name]
            require(len(set(names)) == len(names), f"{file}, line {line}: two columns have the same name.")
            width = max((place for place, name in enumerate(header, 1) if name), default=0)
            line = skipped + reader.line_num + 1
            for cells in reader:
                if len(cells) > width and "".join(cells[width:]).strip():
                    raise csv.Error(f"more cells than the header has. Put quotes round a cell with {separator!r} in it")
                if "".join(cells).strip() and not _repeats(header, cells):
                    record = dict(zip(header, cells + [""] * (width - len(cells)), strict=False))
                    record.pop("", None)
                    yield "line", line, record
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            has_header = not columns or set(names) & set(map(plain, columns))
            require(has_header, f"{file} has no header with any of the columns {', '.join(columns)}.")
            advice = " Put quotes round a cell that starts with one, and double those in it." * ('"' in str(error))
            raise ConfigError(f"{file}, line {line} is broken: {error}.{advice}") from error


def _repeats(header: list[str], cells: list[str]) -> bool:
    """Files that were joined have their header more than once, each perhaps with a byte order mark."""
    pairs = zip_longest(header, cells, fillvalue="")
    return all(name.casefold() == cell.strip('\ufeff" ').casefold() for name, cell in pairs)


def _find_header(text: TextIO, columns: Collection[str], usual: str) -> tuple[int, str]:
    """The lines above the header, and its separator. It is the first line with the most of `columns`."""
    wanted, found = set(map(plain, columns)), []
    for number, line in enumerate(islice(text, MAX_TITLE_LINES)):
        for separator in usual + SEPARATORS.replace(usual, ""):
            cells = [cell for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if cell]
            if re.search(r"\w", line):
                found.append(((len(wanted & set(map(plain, cells))), -number, len(cells)), (number, separator)))
    text.seek(0)
    return max(found, key=lambda candidate: candidate[0])[1] if found else (0, usual)


def _parquet(file: Path, columns: Collection[str]) -> Numbered:
    try:
        yield from _arrow(parquet.ParquetFile(file).read())
    except ArrowException as error:
        raise ConfigError(f"{file} is not a whole Parquet file: {error}") from error


def _arrow(table: Any) -> Numbered:
    for place, column in enumerate(table.schema):
        if types.is_temporal(column.type) or types.is_decimal(column.type):  # which the JSON logs could not hold
            table = table.set_column(place, column.name, table[place].cast("string"))
        elif types.is_float32(column.type):  # or 3.14 would read as 3.140000104904175
            table = table.set_column(place, column.name, table[place].cast("string").cast("float64"))
    return (("row", number, record) for number, record in enumerate(table.to_pylist(), 1))


def _hub(path: str) -> Iterable[str | None] | None:
    """The name, subset and split, unless `path` is a local one or looks like one."""
    local, match = Path(path).expanduser(), _HUB.fullmatch(path)
    return match.groups() if match and not local.exists() and local.suffix.lower() not in _READERS else None


def _load_hub(path: str, *parts: str | None) -> dict[str, Any]:
    name, subset, split = parts
    load = datasets.load_dataset  # the lazy import happens here, so that its failure is not blamed on the path
    try:
        loaded = load(name, subset or None, split=split)
    except Exception as error:  # the hub's client raises many kinds
        raise ConfigError(f"{path} is no file or folder, nor a hub data set that loads: {error}") from error
    return {split: loaded} if split else dict(loaded)


_READERS: dict[str, Callable[[Path, Collection[str]], Numbered]] = {
    ".jsonl": _json,
    ".ndjson": _json,
    ".json": _json,
    ".csv": _csv,
    ".tsv": _csv,
    ".parquet": _parquet,
}
