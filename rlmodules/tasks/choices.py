"""The options of a multiple-choice row."""

import re
from string import ascii_uppercase
from typing import Any

from rlmodules.tasks.cells import unpacked
from rlmodules.tasks.rows import Row, as_text


def choices_of(row: Row) -> dict[str, str]:
    """The options by letter, from a list or an object with letters as its keys. A CSV file holds them as text."""
    options, _ = _options(row)
    if isinstance(options, list):
        options = dict(zip(ascii_uppercase, options, strict=False))
    if not isinstance(options, dict) or not all(re.fullmatch("[A-Za-z]", str(key)) for key in options):
        return {}
    texts = {key.upper(): as_text(text) for key, text in options.items() if text is not None}
    return {letter: re.sub(rf"^(?:\(?{letter} ?\) *)+", "", text) for letter, text in texts.items()}


def labelled_letters(row: Row) -> dict[str, str]:
    """The letter of each label, where the options come with their own, as in ARC."""
    return dict(zip(map(as_text, _options(row)[1]), ascii_uppercase, strict=False))


def _options(row: Row) -> tuple[Any, list[Any]]:
    match options := unpacked(row.get(row.column("options", "choices") or "")):
        case {"text": list(texts), "label": list(labels)}:
            return texts, labels
    return options, []


def with_choices(question: str, choices: dict[str, str]) -> str:
    return "\n".join([question, *(f"{letter}) {text}" for letter, text in choices.items())])
