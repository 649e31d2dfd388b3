"""Names for the parts that a config picks, and the import of a user's files that add to them."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from rlmodules.errors import require, unknown

T = TypeVar("T")


class Registry(Generic[T]):
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.entries: dict[str, T] = {}

    def register(self, name: str) -> Callable[[T], T]:
        def add(entry: T) -> T:
            self.entries[name] = entry
            return entry

        return add

    def __getitem__(self, name: str) -> T:
        if name not in self.entries:
            raise unknown(self.kind, name, self.entries)
        return self.entries[name]


def import_plugin(file: str) -> None:
    """Import `file` as a module named after it, so that a `class_path` can point into it."""
    path = Path(file).resolve()
    require(path.is_file() and path.suffix == ".py", f"Plugin '{file}' is not a Python file.")
    if path.stem in sys.modules:
        same = getattr(sys.modules[path.stem], "__file__", None) == str(path)
        require(same, f"Plugin '{file}' has the name of a module that is already imported. Rename the file.")
        return
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
