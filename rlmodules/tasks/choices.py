"""The options of a multiple-choice row."""

import ast
import re
from contextlib import suppress
from string import ascii_uppercase

from rlmodules.tasks.rows import Row, as_text

# numpy writes a list without commas, and Python would read its strings as one.
_ENTRY = re.compile(r"""('(?:\\.|[^'\\])*+'?|"(?:\\.|[^"\\])*+"?|[\d.]++)(\s+(?=['"\d-]))?""")


def choices_of(row: Row) -> dict[str, str]:
    """The options by letter, from a list or an object with letters as its keys. A CSV file holds them as text."""
    options = row.get(row.column("options", "choices") or "")
    if isinstance(options, str):
        with suppress(ValueError, SyntaxError, TypeError):
            options = ast.literal_eval(_ENTRY.sub(lambda entry: entry[1] + "," * bool(entry[2]), options))
    if isinstance(options, list):
        options = dict(zip(ascii_uppercase, options, strict=False))
    if not isinstance(options, dict) or not all(re.fullmatch("[A-Za-z]", str(key)) for key in options):
        return {}
    texts = {key.upper(): as_text(text) for key, text in options.items() if text is not None}
    return {letter: re.sub(rf"^(?:\(?{letter} ?\) *)+", "", text) for letter, text in texts.items()}


def with_choices(question: str, choices: dict[str, str]) -> str:
    return "\n".join([question, *(f"{letter}) {text}" for letter, text in choices.items())])
