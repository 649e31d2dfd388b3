"""Episodes as text: JSON Lines with every token, and JSON and plain text for reading."""

import json
import math
import re
from collections.abc import Container, Iterator, Mapping
from itertools import groupby, islice, pairwise
from operator import is_none
from typing import Any, Literal

lazy from pydantic_core import to_json

from rlmodules.episodes import Episode, Turn
from rlmodules.rewards.answers import THINKING
lazy from rlmodules.policy.chat import Chat

Format = Literal["jsonl", "json", "txt"]
Record = dict[str, Any]

ENTRY_SIZE, ENTRIES = 4000, 100
"""Metadata is repeated on every line, so only this many entries are logged, of about this many characters each."""
LEFT_OUT = "(too large to log)"

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Model output must not drive the terminal that shows it. The escapes are also valid inside JSON strings."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def as_jsonl(step: int, episodes: list[Episode], chat: Chat, end_ids: Container[int]) -> str:
    """One line per episode."""
    lines = []
    for episode, record in zip(episodes, _records(step, episodes), strict=True):
        turns = [
            {"turn": index + 1, **vars(turn), **_earned(episode, index)}
            | {"spans": _spans(episode, turn, reply, chat, end_ids)}
            for index, (turn, reply) in enumerate(zip(episode.turns, episode.replies, strict=True))
        ]
        # Only `json` escapes any text, lone surrogates too, but it is slow at numbers.
        texts = json.dumps(record | {"messages": episode.messages, "turns": turns}, separators=(",", ":"))
        stream = to_json({name: getattr(episode, name) for name in ("token_ids", "logprobs", "trained")}).decode()
        lines.append(f"{texts[:-1]},{stream[1:]}\n")
    return "".join(lines)


def as_json(step: int, episodes: list[Episode]) -> str:
    records = [record | {"messages": numbered(e)} for e, record in zip(episodes, _records(step, episodes), strict=True)]
    return printable(json.dumps(records, indent=2, ensure_ascii=False)) + "\n"


def as_txt(step: int, episodes: list[Episode]) -> str:
    """A group's prompt is shown once. Messages are indented, so that none can pass for a heading."""
    lines, shown = [], None
    several_players = {episode.group for episode in episodes if episode.player}
    for episode in episodes:
        problem, score, messages = episode.problem, episode.score, numbered(episode)
        prompt = [message for message in messages if not message["turn"]]
        if shown != (episode.group, prompt):
            shown = episode.group, prompt
            lines += [f"=== step {step}, group {episode.group}, {problem.task} level {problem.level}", as_text(prompt)]
        who = f"attempt {episode.attempt}" + f", player {episode.player}" * (episode.group in several_players)
        verdict = "correct" if score.correct else " ".join((score.error or "wrong").split())
        figures = "".join(f", {name} {float(value):g}" for name, value in score.metrics.items())
        lines.append(f"--- {who}: {verdict}, reward {score.reward}, advantage {episode.advantage:+.3f}{figures}")
        lines.append(as_text(messages[len(prompt) :]))
    return printable("\n".join(lines)) + "\n"


def joined(form: Format, parts: list[str]) -> str:
    """One log from those of consecutive whole groups. In JSON, only the outer list has brackets at a line's start."""
    return "".join(parts).replace("\n]\n[\n", ",\n") if form == "json" else "".join(parts)


def numbered(episode: Episode) -> list[Record]:
    """The prompt is turn 0. The model's replies count from 1, each with the message that answers it."""
    prompt = len(episode.messages) - (2 * len(episode.turns) - 1)
    messages = [{"turn": max((place - prompt) // 2 + 1, 0), **m} for place, m in enumerate(episode.messages)]
    for index, reply in enumerate(messages[prompt::2]):
        reply |= _earned(episode, index)
    return messages


def as_text(messages: list[Record]) -> str:
    """Of messages from `numbered`."""
    blocks = []
    for message in messages:
        names = [name for name in ("reward", "return", "advantage") if isinstance(message.get(name), float)]
        figures = ", ".join(f"{name} {message[name]:+.3f}" for name in names)
        heading = f"[turn {message['turn']}, {message['role']}] {figures}".rstrip()
        blocks.append(f"{heading}\n{message['content']}".replace("\n", "\n    "))
    return "\n".join(blocks)


def _records(step: int, episodes: list[Episode]) -> Iterator[Record]:
    problems = {id(episode.problem): episode.problem for episode in episodes}
    metadata = {key: _metadata(problem.metadata) for key, problem in problems.items()}
    for episode in episodes:
        problem, score = episode.problem, episode.score
        yield {
            "step": step,
            "task": problem.task,
            "level": problem.level,
            "group": episode.group,
            "attempt": episode.attempt,
            "player": episode.player,
            "question": problem.question,
            "answer": problem.answer,
            "metadata": metadata[id(problem)],
            "reward": score.reward,
            "reward_terms": {name: _number(value) for name, value in score.terms.items()},
            "metrics": {name: _number(value) for name, value in score.metrics.items()},
            "correct": score.correct,
            "error": score.error,
            "advantage": _number(episode.advantage),
        }


def _earned(episode: Episode, index: int) -> Record:
    """What one turn earned. An environment need not give rewards or returns by turn."""
    by_turn = {"reward": episode.score.turn_rewards, "return": episode.score.returns}
    earned = {name: _number(values[index]) for name, values in by_turn.items() if index < len(values)}
    return earned | {"advantage": _number(episode.turns[index].advantage)}


def _number(value: float) -> float | None:
    """Strict JSON has no NaN."""
    return float(value) if math.isfinite(value) else None


def _spans(episode: Episode, turn: Turn, reply: str, chat: Chat, end_ids: Container[int]) -> list[Record]:
    """The reply and its end token, cut wherever the tokens change between thinking, forced and trained."""
    ids, part = episode.token_ids, slice(turn.start, turn.end)
    # Not by `truncated`, which is also set on a whole turn after which the context was full.
    text = reply + chat.decode(ids[part][-1:]) if ids[turn.end - 1] in end_ids else reply
    marks = zip(map(is_none, episode.logprobs[part]), episode.trained[part], strict=True)
    kinds: dict[int, dict[str, bool]] = {}
    end, after = len(text), turn.end
    for (forced, trained), run in groupby(reversed(list(marks))):
        first = after - len(list(run))
        if first == turn.start:  # most turns' only run
            end = len(chat.opening)
        else:  # from one token earlier, since a first token can lose its leading space
            size = len(chat.decode(ids[first - 1 : after])) - len(chat.decode(ids[first - 1 : first]))
            end, after = max(end - size, len(chat.opening)), first
        kinds.setdefault(end, {"forced": forced, "trained": trained})
    edges: dict[int, dict[str, bool]] = {}
    for block in THINKING.finditer(text):
        edges |= {block.start(): {"thinking": True}, block.end(1): {"thinking": False}}
    spans, flags = [], {"thinking": False, "forced": False, "trained": False}
    for start, end in pairwise(sorted({0, len(text), *kinds, *edges})):
        flags |= kinds.get(start, {}) | edges.get(start, {})
        spans.append({"text": text[start:end], **flags})
    return spans


def _metadata(metadata: Mapping[Any, Any]) -> Record:
    entries = {str(key): _entry(value) for key, value in islice(metadata.items(), ENTRIES)}
    return entries | ({"...": LEFT_OUT} if len(metadata) > ENTRIES else {})


def _entry(value: Any) -> Any:
    """Any value as strict JSON. A large one is given up early, so it costs no more than a small one."""
    room = ENTRY_SIZE

    def plain(value: Any) -> Any:
        nonlocal room
        room -= len(value) + 2 if isinstance(value, str) else 2 + (value.bit_length() // 4 if type(value) is int else 0)
        is_array = hasattr(value, "tolist") and hasattr(value, "shape")  # numpy's and torch's scalars too
        if room < (math.prod(value.shape) if is_array else 0):
            raise OverflowError
        if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if isinstance(value, Mapping):
            return {plain(str(key)): plain(part) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [plain(part) for part in value]
        if isinstance(value, set | frozenset):
            return sorted(map(plain, value), key=repr)
        return plain(value.tolist() if is_array else str(value))

    try:
        return plain(value)
    except OverflowError, RecursionError:
        return LEFT_OUT
