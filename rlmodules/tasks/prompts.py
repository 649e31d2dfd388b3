"""Prompts: `prompt(question, examples, metadata)` gives a user message's text, or a list of messages."""

from collections.abc import Callable
from typing import Any

from rlmodules.episodes import Message
from rlmodules.registry import FolderRegistry

Example = dict[str, Any]
"""A worked example's `question`, `answer` and `metadata`, and a whole `reply` to it."""

PROMPTS: FolderRegistry[Callable[..., Any]] = FolderRegistry("prompt")


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


@PROMPTS.register("chat")
def chat(question: str, examples: list[Example], metadata: dict[str, Any]) -> list[Message]:
    """The instruction, then the worked examples as earlier turns, then the question."""
    messages: list[Message] = []
    for example in examples:
        messages += [{"role": "user", "content": example["question"]}]
        messages += [{"role": "assistant", "content": example["reply"]}]
    messages.append({"role": "user", "content": question})
    messages[0]["content"] = _joined(metadata["instruction"], messages[0]["content"])
    return messages


@PROMPTS.register("inline")
def inline(question: str, examples: list[Example], metadata: dict[str, Any]) -> str:
    """One message, with the worked examples inside it."""
    shown = [f"Example: {example['question']}\n{example['reply']}" for example in examples]
    return _joined(metadata["instruction"], *shown, question)


@PROMPTS.register("instruction_last")
def instruction_last(question: str, examples: list[Example], metadata: dict[str, Any]) -> list[Message]:
    """Like chat, with the instruction after the question. Small models heed it more after a long one."""
    return chat(_joined(question, metadata["instruction"]), examples, metadata | {"instruction": ""})
