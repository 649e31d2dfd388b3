"""Verifiers of formulas. An answer is walked as a tree of known operations on bounded numbers, never simplified."""
# ruff: noqa: RUF001

import ast
import operator
import re
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from itertools import islice
from typing import Any

import mpmath

from rlmodules.episodes import Problem
from rlmodules.rewards import reading as read
from rlmodules.rewards.arithmetic import NODE_OPERATORS

_MATH = mpmath.MPContext()
_MATH.dps = 90
_STEP, _TOLERANCE = _MATH.mpf("1e-30"), _MATH.mpf("1e-25")
MAX_BITS = 2000  # of any value on the way
MAX_ARGUMENT = 1000  # of a function, or as an exponent
# An integrand may be real only near 0, or only far to one side.
_POINTS = ("0.1370", "0.2113", "0.3079", "1.7203", "2.9311", "-1.3127", "-2.4419", "11.317", "13.09", "-11.73", "-13.3")
_CONSTANT = _MATH.mpf("0.7390851")

_OPERATORS: dict[type, Callable[..., Any]] = NODE_OPERATORS | {ast.Pow: operator.pow}
_NAMES = ("sin", "cos", "tan", "sec", "csc", "cot", "asin", "acos", "atan", "sinh", "cosh", "exp", "log", "ln", "sqrt")
_FUNCTIONS = {name: getattr(_MATH, name) for name in _NAMES} | {"abs": abs}


def _spelt_out(text: str) -> str:
    text = re.sub(r"\\cdot|\\times|[×·]", "*", read.bare(text))
    return text.replace("^", "**").replace("{", "(").replace("}", ")")


def _tree(text: str) -> ast.expr:
    text = re.sub(r"\|([^|]*)\|", r"(abs(\1))", _spelt_out(text).lower().replace("arc", "a"))
    return read.formula(re.sub(r"(?<=[0-9)])(?= ?[a-z(])", "*", text))


def _value(node: ast.expr, names: dict[str, Any]) -> Any:
    match node:
        case ast.Constant(value=int(number) | float(number)):
            value = _MATH.mpf(repr(number))
        case ast.Name(id=name) if name in names:
            value = names[name]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            value = _OPERATORS[type(sign)](_value(operand, names))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            second = _value(right, names)
            read.expect(not isinstance(sign, ast.Pow) or abs(second) <= MAX_ARGUMENT)
            value = _OPERATORS[type(sign)](_value(left, names), second)
        case ast.Call(ast.Name(id=name), [argument], []) if name in _FUNCTIONS:
            inner = _value(argument, names)
            read.expect(abs(inner) <= MAX_ARGUMENT or name in ("log", "ln", "sqrt", "abs"))
            value = _FUNCTIONS[name](inner)
        case _:
            raise ValueError("not an answer")
    read.expect(_MATH.isfinite(value) and (not value or abs(_MATH.mag(value)) <= MAX_BITS))
    return value


def antiderivative(answer: str, problem: Problem) -> float:
    """Its slope must be the integrand, to 25 digits, at points where that is real."""
    said, integrand = _tree(answer), _tree(problem.metadata["integrand"])

    def at(tree: ast.expr, point: Any) -> Any:
        return _value(
            tree, {"c": _CONSTANT, "e": +_MATH.e, "pi": +_MATH.pi, problem.metadata["variable"].lower(): point}
        )

    points = list(islice((x for x in map(_MATH.mpf, _POINTS) if not at(integrand, x).imag), 3))
    slopes = (((at(said, x + _STEP) - at(said, x - _STEP)) / (2 * _STEP), at(integrand, x)) for x in points)
    return bool(points) and all(abs(slope - wanted) <= _TOLERANCE * abs(wanted) for slope, wanted in slopes)


def polynomial(text: str) -> dict[tuple[tuple[str, int], ...], Fraction]:
    """The coefficient of each product of powers. It must be expanded, or a copy of the question would do."""
    text = re.sub(r"\*\*\((\d+)\)", r"**\1", "".join(_spelt_out(text).split())).replace("+-", "-")
    terms: dict[tuple[tuple[str, int], ...], Fraction] = {}
    for term in re.split(r"(?<=.)(?=[+-])", text):
        sign, coefficient, rest = read.matched(r"([+-]?)(\d++(?:\.\d++)?)?((?:\*?[a-zA-Z](?:\*\*\d++)?)*+)", term)
        powers: Counter[str] = Counter()
        for name, power in re.findall(r"([a-z])(?:\*\*(\d+))?", rest.lower()):
            powers[name] += int(power or 1)
        key = tuple(sorted((+powers).items()))
        read.expect((coefficient or rest) and key not in terms)
        terms[key] = Fraction(sign + (coefficient or "1"))
    return {key: coefficient for key, coefficient in terms.items() if coefficient}
