"""Exact arithmetic on untrusted text: whole numbers, + - * / and brackets. Nothing is ever executed."""

import ast
import operator
import re
from collections.abc import Callable
from fractions import Fraction

MAX_CHARACTERS = 500
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}

_SPELLINGS = {
    r"\\times|\\cdot|[×·⋅∗xX]": "*",  # noqa: RUF001
    r"\\div|÷": "/",
    r"[−–]": "-",  # noqa: RUF001
    r"\\left|\\right|\\[()\[\]]|\\[,;!: ]|[$`]|\s": " ",
    r"[\[{]": "(",
    r"[\]}]": ")",
    r"(?<=[0-9)]) *(?=\()": "*",
}
_FRACTION = re.compile(r"\\[dt]?frac *\{([^{}]*)\} *\{([^{}]*)\}")
NODE_OPERATORS: dict[type, Callable[..., Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def evaluate(text: str) -> tuple[Fraction, list[int]] | None:
    """The value of an expression and the numbers in it, or None if it is not valid."""
    if len(text) > MAX_CHARACTERS:
        return None
    if re.search(r"[0-9] *\\[dt]?frac", text):  # a mixed number, or a product
        return None
    while _FRACTION.search(text):
        text = _FRACTION.sub(r"((\1)/(\2))", text)
    for spelling, sign in _SPELLINGS.items():
        text = re.sub(spelling, sign, text)
    if not re.fullmatch(r"[0-9+\-*/() ]+", text):
        return None
    numbers: list[int] = []

    def value(node: ast.expr) -> Fraction:
        match node:
            case ast.Constant(value=int(number)):
                numbers.append(number)
                return Fraction(number)
            case ast.BinOp(left, sign, right) if type(sign) in NODE_OPERATORS:
                return NODE_OPERATORS[type(sign)](value(left), value(right))
            case ast.UnaryOp(sign, operand):
                return NODE_OPERATORS[type(sign)](value(operand))
        raise SyntaxError

    try:
        return value(ast.parse(text.strip(), mode="eval").body), numbers
    except SyntaxError, ZeroDivisionError:
        return None
