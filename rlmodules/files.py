"""Writes that leave the old version in place when they fail or are killed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def partial(path: Path) -> Path:
    """Where `path` is written before it is complete."""
    return path.with_name(f".{path.name}.partial")


def publish(path: Path) -> None:
    """Move the complete `partial(path)` to `path`."""
    old = path.with_name(f".{path.name}.old")
    if path.exists() and not path.is_symlink() and (path.is_dir() or partial(path).is_dir()):
        remove(old)
        path.rename(old)  # a rename cannot replace a folder
    partial(path).replace(path)
    remove(old)


def flush(path: Path) -> None:
    """Wait until the file is on the disk, so that it outlives a crash of the machine."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a place to write a file, link or folder, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(partial(path))
    try:
        yield partial(path)
        publish(path)
    finally:
        remove(partial(path))


def write_text(path: Path, text: str) -> None:
    with atomic(path) as target:
        target.write_text(text, encoding="utf-8")
