"""`rollouts/`: every training episode, one file per step and format."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from lightning import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_only

from rlmodules import files
from rlmodules.episodes import Episode
from rlmodules.errors import require
from rlmodules.runs import ROLLOUTS

Format = Literal["jsonl", "json", "txt"]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def _printable(text: str) -> str:
    """Model output must not drive the terminal that shows it. The escapes are also valid inside JSON strings."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _record(step: int, episode: Episode) -> dict[str, Any]:
    problem, score = episode.problem, episode.score
    return {
        "step": step,
        "task": problem.task,
        "level": problem.level,
        "group": episode.group,
        "question": problem.question,
        "answer": problem.answer,
        "metadata": problem.metadata,
        "reward": score.reward,
        "reward_terms": score.terms,
        "correct": score.correct,
        "error": score.error,
        "advantage": episode.advantage,
    }


def _numbered(episode: Episode) -> list[dict[str, Any]]:
    """The prompt is turn 0. The model's replies count from 1, each with the message that answers it."""
    prompt = len(episode.messages) - (2 * len(episode.turns) - 1)
    return [{"turn": max((place - prompt) // 2 + 1, 0), **message} for place, message in enumerate(episode.messages)]


def as_jsonl(step: int, episodes: list[Episode]) -> str:
    records = (
        _record(step, episode)
        | {name: getattr(episode, name) for name in ("messages", "token_ids", "logprobs", "trained")}
        | {"turns": [vars(turn) for turn in episode.turns]}
        for episode in episodes
    )
    return "".join(json.dumps(record, separators=(",", ":"), default=str) + "\n" for record in records)


def as_json(step: int, episodes: list[Episode]) -> str:
    records = [_record(step, episode) | {"messages": _numbered(episode)} for episode in episodes]
    return _printable(json.dumps(records, indent=2, ensure_ascii=False, default=str)) + "\n"


def as_txt(step: int, episodes: list[Episode]) -> str:
    """A group's prompt is shown once. Messages are indented, so that none can pass for a heading."""
    lines, shown = [], None
    for episode in episodes:
        problem, score, messages = episode.problem, episode.score, _numbered(episode)
        prompt = [message for message in messages if not message["turn"]]
        if shown != (episode.group, prompt):
            shown = episode.group, prompt
            lines += [f"=== step {step}, group {episode.group}, {problem.task} level {problem.level}", *_txt(prompt)]
        verdict = "correct" if score.correct else score.error or "wrong"
        lines.append(f"--- {verdict}, reward {score.reward}, advantage {episode.advantage:+.3f}")
        lines += _txt(messages[len(prompt) :])
    return _printable("\n".join(lines)) + "\n"


def _txt(messages: list[dict[str, Any]]) -> list[str]:
    return [f"[turn {m['turn']}, {m['role']}]\n    " + m["content"].replace("\n", "\n    ") for m in messages]


WRITERS: dict[Format, Callable[[int, list[Episode]], str]] = {"jsonl": as_jsonl, "json": as_json, "txt": as_txt}


class RolloutLog(Callback):
    """Logs training episodes.

    Args:
        formats: jsonl has the tokens and log-probs; json and txt are for reading.
        every_n_steps: Log only the steps that this divides.
    """

    def __init__(self, formats: tuple[Format, ...] = ("jsonl", "json", "txt"), every_n_steps: int = 1) -> None:
        require(every_n_steps >= 1, "callbacks.rollouts.every_n_steps must be at least 1.")
        self.formats, self.every_n_steps = formats, every_n_steps

    @rank_zero_only
    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        """Drop what a killed run logged after its checkpoint."""
        self.folder = Path(trainer.default_root_dir, ROLLOUTS)
        for path in self.folder.glob("*step-*"):
            match = re.fullmatch(r"\.?step-(\d+)\.(?:jsonl|json|txt)(?:\.partial)?", path.name)
            if match and int(match[1]) >= trainer.global_step:
                path.unlink()

    @rank_zero_only
    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        step = trainer.global_step - 1
        if step % self.every_n_steps == 0:
            for name in self.formats:
                files.write_text(self.folder / f"step-{step:06d}.{name}", WRITERS[name](step, outputs["episodes"]))
