"""The groups that the page can browse: as many as fit, spread over the run. Only their lines are parsed."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from jinja2.utils import htmlsafe_json_dumps

from rlmodules.folder import ROLLOUTS
from rlmodules.logs import Record, printable

LEAST_STEPS = 20
"""Large steps give up some of their groups, so that about this many steps are shown."""
LONGEST_TEXT = 12_000

_STEP, _GROUP = (re.compile(rb'"%s": ?(\d+)' % name) for name in (b"step", b"group"))


def embedded(value: object) -> str:
    """JSON that cannot end the element it stands in."""
    return htmlsafe_json_dumps(value, separators=(",", ":"), allow_nan=False)


@dataclass
class Selection:
    room: int
    """In bytes of the page."""
    groups: list[Record] = field(default_factory=list)
    logged_steps: int = 0
    whole_steps: bool = True
    unreadable: int = 0

    @property
    def note(self) -> str:
        if not self.logged_steps:
            return "No rollouts are logged."
        episodes, steps = sum(len(g["episodes"]) for g in self.groups), len({g["step"] for g in self.groups})
        note = f"All {episodes:,} logged episodes are shown."
        if steps < self.logged_steps or not self.whole_steps:
            part = "" if self.whole_steps else "some of the groups of "
            note = (
                f"{episodes:,} episodes are shown: {part}{steps:,} of the {self.logged_steps:,} logged steps, "
                f"spread over the run. The rest are left out, and are in {ROLLOUTS}/."
            )
        return note + f" Unreadable lines left out: {self.unreadable:,}." * bool(self.unreadable)

    def add_step(self, file: BinaryIO, share: int) -> None:
        """Take whole groups until they have used `share` bytes."""
        goal = max(self.room - share, 0)
        for starts in _spread(self._index(file)):
            if self.room <= goal:
                self.whole_steps = False
                return
            self._add_group(file, starts)

    def _index(self, file: BinaryIO) -> list[list[int]]:
        """Where the lines of each group start."""
        starts: defaultdict[tuple[bytes, bytes], list[int]] = defaultdict(list)
        start = 0
        for line in file:
            if (step := _STEP.search(line)) and (group := _GROUP.search(line)):
                starts[step[1], group[1]].append(start)
            elif line.strip():
                self.unreadable += 1
            start += len(line)
        return list(starts.values())

    def _add_group(self, file: BinaryIO, starts: list[int]) -> None:
        group: Record = {"prompts": [], "episodes": []}
        for start in starts:
            file.seek(start)
            try:
                record = json.loads(file.readline(), parse_constant=lambda name: None)
                heading, (prompt, episode) = _heading(record), _episode(record)
            except ValueError, KeyError, TypeError:
                self.unreadable += 1
                continue
            is_new = prompt not in group["prompts"]
            self.room -= len(embedded([episode | {"prompt": 0}, *([prompt, heading] * is_new)]))
            if self.room < 0:  # only a group that would fill the page alone is shown in part
                self.whole_steps = False
                if self.groups:
                    return
                break
            group |= heading | {"prompts": group["prompts"] + [prompt] * is_new}
            group["episodes"].append(episode | {"prompt": group["prompts"].index(prompt)})
        if group["episodes"]:
            self.groups.append(group)


def select(folder: Path, room: int) -> Selection:
    paths = sorted((folder / ROLLOUTS).glob("*.jsonl"), key=lambda path: (len(path.name), path.name))
    selection = Selection(room, logged_steps=len(paths))
    for done, path in enumerate(_spread(paths)):
        if selection.room <= 0:
            break
        share = max(room // LEAST_STEPS, selection.room // (len(paths) - done))
        with suppress(FileNotFoundError), path.open("rb") as file:  # a run that resumes drops its latest steps
            selection.add_step(file, share)
    selection.groups.sort(key=lambda group: (group["step"], group["group"]))
    return selection


def _spread[T](items: Sequence[T]) -> Iterator[T]:
    """The last, the first, and then ever finer in between, so that any start of this order covers the whole."""
    yield from items[-1:]
    for place in sorted(range(len(items) - 1), key=lambda place: -(place & -place) if place else -len(items)):
        yield items[place]


def _heading(record: Record) -> Record:
    numbers = {name: int(record[name]) for name in ("step", "group", "level")}
    return numbers | {name: _shown(record.get(name) or "") for name in ("task", "question", "answer")}


def _episode(record: Record) -> tuple[list[Record], Record]:
    """The prompt, and the rest. A message's `spans` are pairs of a text and its marks: thinKing, Forced, Trained."""
    turns = record.get("turns") or [{}]
    messages = [{"role": m["role"], "spans": [[_shown(m["content"]), ""]]} for m in record["messages"]]
    first = max(len(messages) - (2 * len(turns) - 1), 0)
    for reply, turn in zip(messages[first::2], turns, strict=False):
        reply |= _present(turn, "forced_close", "truncated", "thinking_tokens")
        if "spans" in turn:
            reply["spans"] = [[_shown(span["text"]), _marks(span)] for span in turn["spans"]]
            reply["tokens"] = turn["end"] - turn["start"]
        if len(turns) > 1:
            reply |= {name: _short(turn[name]) for name in ("reward", "return", "advantage") if name in turn}
    episode: Record = {name: _short(record.get(name)) for name in ("reward", "advantage")}
    episode |= _present(record, "correct", "attempt", "player") | {"messages": messages[first:]}
    figures = record.get("reward_terms", {}) | record.get("metrics", {})
    episode["figures"] = {name: _short(value) for name, value in figures.items()}
    return messages[:first], episode | ({"error": _shown(record["error"])} if record.get("error") else {})


def _marks(span: Record) -> str:
    return "k" * span["thinking"] + "f" * span["forced"] + "t" * span["trained"]


def _present(record: Record, *names: str) -> Record:
    return {name: record[name] for name in names if record.get(name)}


def _short(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.4g}")


def _shown(value: object) -> str:
    text, half = str(value), LONGEST_TEXT // 2
    if len(text) > LONGEST_TEXT:
        text = f"{text[:half]}\n[{len(text) - LONGEST_TEXT:,} characters left out]\n{text[-half:]}"
    return printable(text)
