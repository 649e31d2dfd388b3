"""Which files of a user's folder are read, and the split and the subset that their names give."""

import logging
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, Literal

Part = Literal["train", "test"]

_SPLIT = re.compile(r"(?<![a-z])(train|test|val|dev)(?:ing|id|idation)?(?![a-z])(?:-\d+-of-\d+[\w-]*)?", re.IGNORECASE)
_EDGE = r"(?:(?<![a-z])|(?![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))"
_RUN_ON_SPLIT = re.compile(  # as in testset and mathTrain
    rf"{_EDGE}(train|test|(?:val|dev)(?=set|data)|(?<![^/])eval(?=\.|$))(?:ing)?(?:data)?(?:set)?{_EDGE}", re.IGNORECASE
)
_SHARD = re.compile(r"-\d{5}-of-\d{5}[\w-]*|^part-\d{5}(?:-[\da-f]{4}.*|$)")


class Files:
    """Those at `root`, by the split that their names give, or "" for none. A lone file has none."""

    def __init__(self, root: Path, files: Iterable[Path]) -> None:
        self.root = root
        self.splits: dict[str, list[Path]] = {}
        for file in files:
            name = str(file.relative_to(root))
            # Of names that run on, the file's says more than its folder's.
            words = _SPLIT.findall(name) or _RUN_ON_SPLIT.findall(name)[::-1] or [""]
            self.splits.setdefault(re.sub("dev|eval", "val", words[0].lower()), []).append(file)

    def of(self, part: Part) -> list[Path]:
        """The files of this split, or else the nearest to it."""
        splits = self.splits
        chosen = next(filter(None, map(splits.get, (part, "", "train", "test", "val"))), [])
        if "" in splits and len(splits) > 1 and part == "train":  # a word such as the dev of std_dev may be no split
            others = [
                str(file.relative_to(self.root)) for kind in splits.values() if kind is not chosen for file in kind
            ]
            logging.getLogger(__name__).warning(
                f"{self.root}: going by their names, {others!r:.300} are not trained on."
            )
        return chosen


def has_both(splits: Collection[str]) -> bool:
    """Whether there is a test split besides something to train on."""
    return "test" in splits and ("train" in splits or "" in splits)


def visible_files(root: Path, suffixes: Collection[str]) -> list[Path]:
    """Those of a folder, at any depth, or a lone file whatever its name."""
    if not root.is_dir():
        return [root] * root.exists()
    files = (file for file in root.rglob("*") if file.suffix.lower() in suffixes and file.is_file())
    shown = (file for file in files if not any(part[0] in "._" for part in file.relative_to(root).parts))
    return sorted(shown, key=lambda file: natural(str(file)))


def natural(name: str) -> list[Any]:
    """A sort key that puts level2 before level10, and 0.25 before 0.5."""
    return [float(part) if odd % 2 else part for odd, part in enumerate(re.split(r"((?:^-)?\d+(?:\.\d+)?)", name))]


def subset_of(name: Path) -> str:
    """`easy` for easy.csv, easy_test.csv, easy/train.csv and train/easy.csv."""
    split = _SPLIT if _SPLIT.search(str(name)) else _RUN_ON_SPLIT
    parts = (split.sub("", _SHARD.sub("", part)).strip("_-. ") for part in (*name.parent.parts, name.stem))
    return next(filter(None, parts), "")
