"""Values from untrusted text, in the ways that people write them. Anything else is a `ValueError`.

Nothing is executed, and time is linear in the length of the text.
"""
# ruff: noqa: RUF001

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

MAX_FORMULA = 5000  # characters
MAX_WRAPPERS = 4

_LOOKALIKES = str.maketrans({"−": "-", "–": "-", "‘": "'", "’": "'", "“": '"', "”": '"', "\ufe0f": None})
_FENCED = r"```(?:(?:[a-z]*|(?i:json|python|text|latex))\n)?(.*)```"
_WRAPPED = re.compile(
    _FENCED + r"|`(.*)`|\*\*(.*)\*\*|\$(.*)\$|\\\((.*)\\\)|\\\[(.*)\\\]"
    r"""|\\(?:boxed|text|textbf|mathbf)\{(.*)\}|\*([^*\s]+)\*|"([^"]*)"|'([^']*)'""",
    re.DOTALL,
)
_DECIMAL = r"(?:\d{1,3}(?:,\d{3})++|\d++)(?:\.\d*+)?|\.\d++"
_POWER_OF_TEN = r"[eE]([+-]?\d{1,3})| ?(?:[×x*]|\\times) ?10(?:\^|\*\*)[{(]?([+-]?\d{1,3})[})]?"
_NUMBER = re.compile(rf"([+-]?) ?({_DECIMAL})(?:{_POWER_OF_TEN})?", re.ASCII)
_FRACTION = re.compile(r"(-?\d+)(?: ?/ ?(\d+))?|\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", re.ASCII)
_ARROW = r"->|→|\\rightarrow|\\to\b"
_SEPARATORS = re.compile(rf"""(?:{_ARROW}|[\s,;\[\]()"']++)++""")
_NUMBERING = r"(?:step|move) \d++ ?[.):-]|\d++ ?[.):]|\(\d++\)"
_BETWEEN_STEPS = re.compile(rf"""(?:{_ARROW}|[\s,;.\[\]"'•-]|{_NUMBERING}|\band\b|\bthen\b)*+""", re.IGNORECASE)
_ARRAY = re.compile(
    r"\\begin\{array\}\{[lcr|]*+\}|\\(?:begin|end)\{(?:array|[pb]?matrix)\}|\\hline|[&|]", re.IGNORECASE
)


def expect(condition: object) -> None:
    if not condition:
        raise ValueError("not an answer")


def matched(pattern: str | re.Pattern[str], text: str) -> tuple[Any, ...]:
    """The groups of a pattern that must match all of `text`."""
    if match := re.fullmatch(pattern, text):
        return match.groups()
    raise ValueError("not an answer")


def bare(text: str) -> str:
    """Without the Markdown, LaTeX, quotes and full stop around it."""
    text = text.translate(_LOOKALIKES)
    for _ in range(MAX_WRAPPERS):
        text = text.strip().removesuffix(".")
        if match := _WRAPPED.fullmatch(text):
            text = match[match.lastindex or 0]
    return text.strip()


def unfenced(text: str) -> str:
    match = re.fullmatch(_FENCED, text.strip(), re.DOTALL)
    return match[1] if match else text


def number(text: str) -> Fraction:
    """A decimal. A quotient is not one, since it could be a copy of the question."""
    sign, digits, *powers = matched(_NUMBER, bare(text).replace("{,}", ","))
    return Fraction(sign + digits.replace(",", "")) * Fraction(10) ** int(powers[0] or powers[1] or 0)


def fraction(text: str) -> tuple[int, int]:
    """The numerator and the denominator as they are written."""
    top, bottom, latex_top, latex_bottom = matched(_FRACTION, bare(text))
    return int(top or latex_top), int(bottom or latex_bottom or 1)


def items(text: str) -> list[str]:
    """The entries of a list, with or without brackets and quotes. Only `[]` is an empty one."""
    found = [entry for entry in _SEPARATORS.split(bare(text)) if entry]
    expect(found or "".join(bare(text).split()) == "[]")
    return found


def numbers(text: str) -> list[Fraction]:
    return [number(entry) for entry in items(text)]


def grid(text: str, width: int) -> list[list[str]]:
    """Rows of `width` cells, as lines or as nested lists. Cells of one character need no spaces."""
    rows, text = [], _ARRAY.sub(" ", bare(text)).replace(r"\_", "_")
    quoted = re.findall(r"""["']([^"'\n]*+)["']""", text)
    if len(quoted) == width > 1 and min(map(len, quoted)) >= width and text.count("[") == 1:  # a list of rows as text
        text = re.sub(r"""["'],""", "\n", text)
    for line in re.split(r"[\n;\]]|\\\\", text):
        if line.strip(" \t\r,[-+="):  # not a blank or a ruled line
            cells = items(line)
            if len(cells) == 1 and width > 1:
                cells = list(cells[0])
            expect(len(cells) == width)
            rows.append(cells)
    return rows


def number_grid(text: str, width: int) -> list[list[Fraction]]:
    return [[number(cell) for cell in row] for row in grid(text, width)]


def steps(text: str, pattern: str) -> list[tuple[Any, ...]]:
    """The groups of each match, in any letter case. Only punctuation and numbering may lie between them."""
    text, step = " ".join(re.sub("[*`]", " ", bare(text)).split()), re.compile(pattern, re.IGNORECASE | re.ASCII)
    found, place = [], 0
    while place < len(text):
        if match := step.match(text, place):
            found.append(match.groups())
        else:
            match = _BETWEEN_STEPS.match(text, place)
        place, before = match.end() if match else place, place
        expect(place > before)
    expect(found)
    return found


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (SyntaxError, TypeError, OverflowError, MemoryError) as error:  # the last is the parser's own stack
        raise ValueError("not an answer") from error


def data(text: str) -> Any:
    """JSON, or the same in Python's spelling."""
    try:
        return json.loads(bare(text))
    except ValueError:
        with _parsing():
            return ast.literal_eval(bare(text))


def formula(text: str) -> ast.expr:
    """A syntax tree, for a caller that walks the nodes that it knows."""
    expect(len(text) <= MAX_FORMULA and "#" not in text)
    with _parsing():
        return ast.parse(" ".join(text.split()), mode="eval").body
