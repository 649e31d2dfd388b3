"""Episodes and run folders made by hand, with no model."""

import csv
import json
import re
from types import SimpleNamespace

import yaml

from rlmodules import logs
from rlmodules.episodes import Episode, Problem, Turn


def as_jsonl(step, episodes):
    chat = SimpleNamespace(opening="", decode=lambda token_ids: "".join(map(chr, token_ids)))
    return logs.as_jsonl(step, episodes, chat, [ord("$")])


def episode(*replies, metadata=None, question="Hi", level=0, group=0, **fields):
    """A token is a character, `$` ends a turn, and `~` is forced."""
    made = Episode(Problem("task", level, question, None, metadata or {}), group, **fields)
    for number, reply in enumerate(replies):
        made.messages += [{"role": "user", "content": f"cue {number}"}, {"role": "assistant", "content": reply}]
        made.observe([0])
        start = len(made.token_ids)
        made.turns.append(Turn(start, start + len(reply) + 1, forced_close="~" in reply, advantage=number - 0.5))
        made.token_ids += map(ord, reply + "$")
        made.logprobs += [None if character == "~" else -1.0 for character in reply + "$"]
        made.trained += [character != "~" for character in reply + "$"]
    return made


def run(folder, rows=(), steps=(), **config):
    """`rows` are those of metrics.csv, and `steps` each step's episodes."""
    (folder / "rollouts").mkdir(parents=True)
    config = {"seed_everything": 0, "trainer": {"default_root_dir": str(folder)}} | config
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    if rows:
        with (folder / "metrics.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, ["step", *sorted({name for row in rows for name in row})])
            writer.writeheader()
            writer.writerows({"step": step, **row} for step, row in enumerate(rows))
    for step, episodes in enumerate(steps):
        (folder / f"rollouts/step-{step:06d}.jsonl").write_text(as_jsonl(step, episodes))
    return folder


def page_data(path):
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', path.read_text(encoding="utf-8"))[1])
