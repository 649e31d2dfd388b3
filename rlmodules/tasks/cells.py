"""Python's text in a cell of a table: code, or a list or an object that a CSV file holds as text."""

import ast
import json
import re
import warnings
from contextlib import suppress
from decimal import Decimal
from typing import Any

# numpy writes a list without commas, and Python would read its strings as one.
_ENTRY = re.compile(r"""('(?:\\.|[^'\\])*+'?|"(?:\\.|[^"\\])*+"?|[\d.]++|\})(\s+(?=['"\d{-]))?""")


def unpacked(cell: Any) -> Any:
    """The list or object that JSON, Python or numpy wrote as `cell`, or `...` if it is broken. Anything else stays."""
    if not (isinstance(cell, str) and cell.lstrip().startswith(("[", "{"))):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell, parse_int=lambda digits: int(digits) if len(digits) < 1000 else Decimal(digits))
    value = literal(_ENTRY.sub(lambda entry: entry[1] + "," * bool(entry[2]), cell.strip()))
    return literal(cell.strip()) if value is ... else value


def parse(code: str) -> ast.Module | None:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
        return ast.parse(code)
    return None


def literal(text: str) -> Any:
    """Its value, or `...` if it has none."""
    match parse(text):
        case ast.Module(body=[ast.Expr(value=value)]):
            with suppress(ValueError, TypeError):
                return ast.literal_eval(value)
    return ...


def statements(code: str) -> list[ast.stmt]:
    return tree.body if (tree := parse(code)) else []
