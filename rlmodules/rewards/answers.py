"""The tags in a reply, and the answer between them."""

import re

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
ANSWER_OPEN, ANSWER_CLOSE = "<answer>", "</answer>"

THINKING = re.compile(rf"({THINK_OPEN}.*?(?:{THINK_CLOSE}|\Z))\s*", re.DOTALL)
"""A block, and the space after it."""


def without_thinking(text: str) -> str:
    """A block that never closes hides the rest of the text."""
    return THINKING.sub("", text)


def extract_answer(reply: str) -> str | None:
    """The last complete answer outside the thinking. Only one counts, so listing several earns nothing."""
    before, _, _ = without_thinking(reply).rpartition(ANSWER_CLOSE)
    _, opened, answer = before.rpartition(ANSWER_OPEN)
    return answer.strip() if opened and answer.strip() else None
