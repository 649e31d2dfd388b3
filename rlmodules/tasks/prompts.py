"""Prompts: `prompt(question, examples, metadata)` gives a user message's text, or a list of messages."""

from collections.abc import Callable
from functools import cached_property
from itertools import chain, islice
from typing import Any

from rlmodules.episodes import Message, Problem
from rlmodules.errors import require
from rlmodules.registry import FolderRegistry, as_function, check_call
from rlmodules.rewards.answers import THINK_CLOSE, THINK_OPEN
from rlmodules.seeds import derive_seed
from rlmodules.tasks.splits import Splits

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


class Prompter:
    """Calls a task's prompt with a problem and the worked examples. `setting` joins the problem's metadata."""

    def __init__(self, prompt: Callable[..., Any], splits: Splits, examples: int, setting: dict[str, Any]) -> None:
        check_call(prompt, "prompt", "question", "examples", "metadata")
        self.prompt, self.splits, self.count, self.setting = as_function(prompt, "prompt"), splits, examples, setting

    @cached_property
    def examples(self) -> list[Problem]:
        """Training problems of the first level, beginning with those that its source has chosen."""
        if not self.count:
            return []
        level = self.splits.levels[0]
        chosen = [p for p in map(level.problem_of, level.source.examples) if self.splits.split_of(p) == "train"]
        drawn = self.splits.distinct(0, "train", max(self.count - len(chosen), 0), derive_seed("examples"))
        examples = list(islice(chain(chosen, drawn), self.count))
        require(len(examples) == self.count, f"{level.title} has too few problems for {self.count} examples.")
        require(all(p.answer is not None for p in examples), f"{level.task} has no reference answers for examples.")
        return examples

    def __call__(
        self,
        problem: Problem,
        how_to_answer: str | None = None,
        reply_with: Callable[[str], str] | None = None,
        question: str | None = None,
    ) -> list[Message]:
        """A worked example is left out of its own prompt, which would give its answer away."""
        first, source = self.splits.levels[0].source, self.splits.levels[problem.level].source
        examples = []
        for example in self.examples:
            if example.question != problem.question:
                thinking = f"{THINK_OPEN}{text}{THINK_CLOSE}\n" if (text := first.thinking(example)) else ""
                reply = thinking + (reply_with or first.reply_with)(str(example.answer))
                examples.append(example.item | {"reply": reply})
        parts = source.instruction, source.how_to_answer if how_to_answer is None else how_to_answer
        metadata = problem.metadata | {"instruction": " ".join(filter(None, parts))} | self.setting
        prompt = self.prompt(question or problem.question, examples, metadata)
        messages: Any = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        require(
            isinstance(messages, list) and messages and all(_is_message(message) for message in messages),
            f"A prompt must return text, or a list of messages with a role and a content, not {prompt!r:.80}.",
        )
        return messages


def _is_message(message: Any) -> bool:
    return isinstance(message, dict) and all(isinstance(message.get(key), str) for key in ("role", "content"))
