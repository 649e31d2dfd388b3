"""BlocksWorld: plan how to restack coloured blocks. A level is the length of the shortest plan."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from random import Random
from typing import Any

from rlmodules.episodes import Problem
from rlmodules.errors import require
from rlmodules.rewards.plans import HAND, TABLE, Move, Places, achieves, holds, in_words, search
from rlmodules.tasks.folders import Files, Part, has_both, visible_files
from rlmodules.tasks.listed import FileSource
from rlmodules.tasks.rows import Row
from rlmodules.tasks.source import TASKS, Item

COLOURS = ("red", "blue", "orange", "yellow", "white", "magenta")
MAX_STARTS = 20  # for one seed, since a start may have no state as far away as the plan is long


@TASKS.register("blocksworld")
@dataclass
class BlocksWorld(FileSource):
    """Problems are generated, unless `path` names a PDDL instance or a folder of them.

    Args:
        plan_length: The number of actions in a shortest plan. Null is 4, or with `path` any.
        min_blocks: The fewest blocks of a generated problem. A long plan may need more.
        max_blocks: The most blocks of a generated problem, up to 6.
    """

    plan_length: int | None = None
    min_blocks: int = 2
    max_blocks: int = len(COLOURS)

    instruction = (
        "Plan how to move blocks with one hand, so that the goal holds. There are four actions, for any colours:\n"
        '"pick up the red block" takes a clear block from the table into the empty hand.\n'
        '"unstack the red block from on top of the blue block" takes a clear block off another, into the empty hand.\n'
        '"put down the red block" puts the held block on the table.\n'
        '"stack the red block on top of the blue block" puts the held block on a clear block.\n'
        "A block is clear when no block is on top of it. Write one action a line."
    )
    how_to_answer = "Put the plan between <answer> and </answer>."
    isolated = False

    @classmethod
    def default_levels(cls, options: dict[str, Any]) -> list[dict[str, Any]]:
        if "path" in options or "plan_length" in options:
            return super().default_levels(options)
        return [{"plan_length": length} for length in (1, 2, 4, 6)]

    @classmethod
    def default_test_levels(cls, options: dict[str, Any]) -> list[dict[str, Any]]:
        return super().default_test_levels(options) if {"path", "plan_length"} & set(options) else [{"plan_length": 8}]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.length = length = 4 if self.plan_length is None else self.plan_length
        low, high = self.min_blocks, self.max_blocks
        require(type(length) is type(low) is type(high) is int, "plan_length and the numbers of blocks must be whole.")
        require(
            2 <= low <= high <= len(COLOURS), f"min_blocks and max_blocks must be in order, from 2 to {len(COLOURS)}."
        )
        # At worst, all blocks but one go to the table and then to their place.
        require(1 <= length <= 4 * (high - 1), f"With {high} blocks, plan_length must be from 1 to {4 * (high - 1)}.")
        self.counts = [count for count in range(low, high + 1) if length <= 4 * (count - 1)]
        if self.path is not None and self.level is None:
            self.level = self.plan_length

    def generate(self, seed: int) -> Item | None:
        random = Random(seed)
        for _ in range(MAX_STARTS):
            start = _scatter(random, random.choice(self.counts), self.length)
            reached = list(takewhile(lambda found: len(found[1]) <= self.length, search(start)))
            nearer = [state for state, plan in reached if len(plan) < self.length]
            if farthest := reached[len(nearer) :]:
                goal, plan = random.choice(farthest)
                for block in random.sample(list(goal), len(goal)):
                    fewer = {other: place for other, place in goal.items() if other != block}
                    if random.random() < 0.75 and not any(holds(fewer, state) for state in nearer):
                        goal = fewer
                return _item(start, goal, plan)
        return None

    def verify(self, answer: str, problem: Problem) -> float:
        return float(achieves(answer, problem.metadata["start"], problem.metadata["goal"]))

    def content(self, problem: Problem) -> object:
        return sorted(problem.metadata["start"].items()), sorted(problem.metadata["goal"].items())

    def thinking(self, problem: Problem) -> str:
        start, goal = problem.metadata["start"], problem.metadata["goal"]
        return _facts({block: place for block, place in goal.items() if start[block] != place}, "must get")

    def read(self, path: str, part: Part) -> Iterator[Row]:
        return (_solved(Row({}, str(file)), _pddl(file)) for file in _instances(path).of(part))

    def has_test_split(self, path: str) -> bool:
        return has_both(_instances(path).splits)

    def item(self, row: Row) -> Item:
        return _item(row["start"], row["goal"], row["plan"])

    def level_name(self, row: Row) -> str:
        return str(len(row["plan"])) if self.level_column else ""


def _scatter(random: Random, count: int, length: int) -> Places:
    """Long plans need tall towers. One of odd length begins or ends with a block in the hand."""
    state, top, stacking = {}, TABLE, max(0.6, length / (4 * (count - 1)))
    for block in random.sample(COLOURS, count):
        state[block], top = top if random.random() < stacking else TABLE, block
    return state | {top: HAND} if length % 2 and random.random() < 0.5 else state


def _facts(places: Places, verb: str) -> str:
    where = {TABLE: "on the table", HAND: "in the hand"}
    facts = (
        f"The {b} block {verb} {where.get(places[b], f'on top of the {places[b]} block')}."
        for b in COLOURS
        if b in places
    )
    return " ".join(facts)


def _item(start: Places, goal: Places, plan: Sequence[Move]) -> Item:
    hand = "" if HAND in start.values() else " The hand is empty."
    return {
        "question": f"Start: {_facts(start, 'is')}{hand}\nGoal: {_facts(goal, 'is')}",
        "answer": "\n".join(map(in_words, plan)),
        "metadata": {"start": dict(start), "goal": dict(goal), "plan_length": len(plan)},
    }


def _instances(path: str) -> Files:
    root = Path(path).expanduser()
    files = [file for file in visible_files(root, [".pddl"]) if not _is_domain(_pddl(file))]
    require(files, f"{path} is not a PDDL instance, or a folder of them.")
    return Files(root, files)


def _is_domain(pddl: str) -> bool:
    return bool(re.search(r"\(\s*domain\s", pddl)) and ":init" not in pddl


def _pddl(file: Path) -> str:
    """Without comments, which may be in any encoding."""
    text = re.sub(r";.*", "", file.read_text(encoding="utf-8-sig", errors="replace").lower())
    require("\0" not in text, f"{file} is not UTF-8 text. Save it as UTF-8.")
    return text


def _solved(row: Row, pddl: str) -> Row:
    """With the instance's start and goal, and a shortest plan. Objects take the colours in order."""
    if not (parts := re.search(r"\(\s*:objects([^()]*)\)\s*\(\s*:init(.*)\(\s*:goal(.*)", pddl, re.DOTALL)):
        raise row.error("an instance needs :objects, :init and :goal, in that order.")
    if pddl.count("(") > pddl.count(")"):
        raise row.error("a bracket is never closed. The file may be cut off.")
    objects = re.sub(r"\s-\s+\S+", "", parts[1]).split()
    if len(objects) > len(COLOURS):
        raise row.error(f"it has {len(objects)} blocks, and the limit is {len(COLOURS)}.")
    colours = dict(zip(objects, COLOURS, strict=False))

    def places(facts: str, implied: Sequence[str]) -> Places:
        found: dict[str, str] = {}
        for fact in re.findall(r"\(\s*((?:not|or|imply|exists|forall)\b|[^()]+(?=\)))", facts):
            name, *blocks = (colours.get(word) if place else word for place, word in enumerate(fact.split() or [""]))
            match name, blocks:
                case ("on", [str(block), str(place)]) if block not in found:
                    found[block] = place
                case ("ontable" | "on-table" | "holding", [str(block)]) if block not in found:
                    found[block] = HAND if name == "holding" else TABLE
                case _ if name not in implied:
                    raise row.error(f"cannot use the fact ({fact}).")
        return found

    start, goal = places(parts[2], ("clear", "handempty", "arm-empty")), places(parts[3], ())
    if len(start) < len(objects):
        raise row.error(":init does not say where every block is.")
    carried = [place for place in start.values() if place != TABLE]
    if len(set(carried)) < len(carried):
        raise row.error(":init has two blocks on one block, or in the hand.")
    standing = {TABLE, HAND}
    for _ in start:
        standing |= {block for block, place in start.items() if place in standing and start.get(place) != HAND}
    if start.keys() - standing:
        raise row.error(":init has blocks that are neither in the hand nor in a tower on the table.")
    plan = next((plan for state, plan in search(start) if holds(goal, state)), None)
    if not plan:
        raise row.error("its goal cannot be reached." if plan is None else "its goal holds at the start.")
    row.update(start=start, goal=goal, plan=plan)
    return row
