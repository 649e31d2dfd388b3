"""Which problems train, validate and test. Content decides, so no seed, level or wording moves a problem."""

from array import array
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import count
from random import Random
from typing import Literal

from rlmodules.episodes import Problem
from rlmodules.errors import require
from rlmodules.seeds import derive_seed
from rlmodules.tasks.level import Level
from rlmodules.tasks.source import Item
from rlmodules.workers import concurrently

Split = Literal["train", "val", "test"]
Lists = dict[Split, Sequence[Item]]
Keyed = dict[int, list[tuple[int, Item]]]
Published = dict[int, Sequence[Item]]

SPLITS: tuple[Split, ...] = ("val", "test", "train", "train", "train", "train", "train", "train")
MAX_DRAWS = 300  # a split of 1/8 is missed this often in a row with probability 4e-18
MAX_REPEATS = 50
FEWEST_TO_SPLIT = 4
SMALL = 32  # a generated level with fewer problems is not split


class Splits:
    """A level is either generated without end, or listed: read from a file, or so small that it is known whole."""

    def __init__(self, levels: list[Level], trained: int) -> None:
        self.levels, self.trained = levels, trained
        self.pinned: dict[int, Split] = {}
        """The contents that a listed level has placed, whatever their hash says."""
        self.together = [self]
        self.small: set[int] = set()

    def join(self, first: Splits) -> None:
        """The tasks of a mixture place their problems together, so none trains on what another is evaluated on."""
        self.pinned, self.together = first.pinned, first.together
        self.together.append(self)

    def split_of(self, problem: Problem) -> Split:
        key, level = self.levels[problem.level].key(problem), self.levels[problem.level]
        _ = self.lists  # fills `pinned`
        return self.pinned.get(key, SPLITS[key % len(SPLITS)] if level.rows is None else "train")

    def problem(self, number: int, index: int, split: Split, seed: int) -> Problem | None:
        """A listed level is shuffled anew each time that it is used up. None if the split has no problems."""
        level = self.levels[number]
        if number in self.lists:
            items = self.lists[number][split]
            return level.problem_of(reshuffled(items, index, seed, split, number)) if items else None
        drawn = (level.generate(seed, split, number, index, draw) for draw in range(MAX_DRAWS))
        return next((problem for problem in drawn if self.split_of(problem) == split), None)

    def distinct(self, number: int, split: Split, size: int, seed: int = 0) -> list[Problem]:
        """`size` problems that differ in content, or as many as the level has."""
        level = self.levels[number]
        if number not in self.lists:
            return _distinct(level, lambda index: self.problem(number, index, split, seed), size)
        found: dict[int, Problem] = {}
        for index in range(len(self.lists[number][split])):
            if len(found) < size and (problem := self.problem(number, index, split, seed)):
                found.setdefault(level.key(problem), problem)
            else:
                break
        return list(found.values())

    @cached_property
    def lists(self) -> dict[int, Lists]:
        return self.together[0]._all_lists[self.together.index(self)]

    @cached_property
    def _all_lists(self) -> list[dict[int, Lists]]:
        """Published test problems are placed first, then the levels that train, and then those held out."""
        read = [(splits, *splits._read()) for splits in self.together]
        for held_out in False, True:
            for splits, keyed, published in read:
                for n in (n for n in keyed if (n >= splits.trained) == held_out):
                    splits._pin(n, sorted({key for key, _ in keyed[n]} - self.pinned.keys()), n in published)
        return [splits._sort(keyed, published) for splits, keyed, published in read]

    def _read(self) -> tuple[Keyed, Published]:
        rows = {level.number: self._rows(level) for level in self.levels}
        keyed = {n: [(self._key(n, item), item) for item in items] for n, items in rows.items() if items is not None}
        published = {n: tests for n in keyed if (tests := self.levels[n].source.test_rows()) is not None}
        trained = [(self.levels[n].source, items) for n, items in keyed.items() if n < self.trained]
        basic = {key for source, items in trained for key, item in items if source.always_trains(item)}
        if basic and len({key for _, items in trained for key, _ in items} - basic) >= FEWEST_TO_SPLIT:
            self.pinned.update(dict.fromkeys(basic, "train"))
            for n, tests in published.items():
                published[n] = [item for item in tests if self._key(n, item) not in basic] or tests
        self.pinned.update((self._key(n, item), "test") for n, tests in published.items() for item in tests)
        return keyed, published

    def _sort(self, keyed: Keyed, published: Published) -> dict[int, Lists]:
        lists: dict[int, Lists] = {}
        for number, items in keyed.items():
            parts: dict[Split, list[Item]] = {"train": [], "val": [], "test": []}
            for key, item in items:
                parts[self.pinned.get(key, "train")].append(item)
            if number >= self.trained:  # never trained on, so all of it serves both
                parts["val"] = parts["test"] = parts["val"] + parts["test"]
            lists[number] = {**parts, "test": published.get(number, parts["test"])}
            require(
                parts["train"] or number >= self.trained,
                f"{self.levels[number].title} has no problems to train on: all of them are test problems too.",
            )
        return lists

    def _rows(self, level: Level) -> Sequence[Item] | None:
        if level.rows is not None:
            return level.rows
        problems = _distinct(level, lambda index: level.generate("size", index), SMALL)
        if len(problems) == SMALL:
            return None
        self.small.add(level.number)
        return [vars(problem) for problem in problems]

    def _key(self, number: int, item: Item) -> int:
        return self.levels[number].key(self.levels[number].problem_of(item))

    def _pin(self, number: int, keys: list[int], has_test_split: bool) -> None:
        if number >= self.trained:
            self.pinned.update(dict.fromkeys(keys, "test"))
            return
        if number not in self.small and len(keys) >= FEWEST_TO_SPLIT:
            for split in SPLITS[: 1 if has_test_split else 2]:
                free = [key for key in keys if key not in self.pinned]
                chosen = [key for key in free if SPLITS[key % len(SPLITS)] == split] or free[:1]
                self.pinned.update(dict.fromkeys(chosen[: len(keys) // 4], split))
        self.pinned.update((key, "train") for key in keys if key not in self.pinned)


def _distinct(level: Level, draw: Callable[[int], Problem | None], size: int) -> list[Problem]:
    found: dict[int, Problem] = {}
    indices, repeats = count(), 0
    while len(found) < size:
        batch = [next(indices) for _ in range(size - len(found))]
        for problem in concurrently(draw, batch) if level.remote else map(draw, batch):
            repeats = repeats + 1 if problem and level.key(problem) in found else 0
            if problem is None or repeats == MAX_REPEATS:
                return list(found.values())
            found.setdefault(level.key(problem), problem)
    return list(found.values())


def reshuffled[T](items: Sequence[T], index: int, *names: object) -> T:
    """Item `index` of an endless stream that goes through `items` in a new order each time. `names` seed it."""
    lap, place = divmod(index, len(items))
    return items[_shuffled(len(items), derive_seed(*names, lap))[place]]


@lru_cache(maxsize=1024)  # more than a mixture has levels
def _shuffled(size: int, seed: int) -> Sequence[int]:
    return array("I", Random(seed).sample(range(size), size))
