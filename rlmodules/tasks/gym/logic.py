"""Logic by truth tables. A table is an integer, with one bit for each assignment."""
# ruff: noqa: RUF001

import ast
import operator
import re
from collections.abc import Iterator
from functools import cache, reduce
from itertools import combinations

from rlmodules.episodes import Problem
from rlmodules.rewards import reading as read

MAX_LETTERS = 2  # in a conclusion; with more, it can restate the premises

_SPELLINGS = {
    r"↔|⇔|<->|<=>|\\leftrightarrow|\\iff|\biff\b": "==",
    r"→|⇒|->|=>|\\rightarrow|\\to|\\implies|\bimplies\b": "<=",
    r"¬|!|\\neg|\\lnot|\bnot\b": "~",
    r"∧|&&|\\land|\\wedge|\band\b": "&",
    r"∨|\|\||\\lor|\\vee|\bor\b": "|",
}


@cache
def _columns(count: int) -> list[int]:
    return [sum(1 << row for row in range(1 << count) if row >> place & 1) for place in range(count)]


class Premises:
    def __init__(self, premises: list[str], variables: list[str]) -> None:
        self.variables = dict(zip(variables, _columns(len(variables)), strict=True))
        self.true = (1 << (1 << len(variables))) - 1
        each = [self.table(premise) for premise in premises]
        self.together = reduce(operator.and_, each)
        literals = [*(column, self.true ^ column) for column in self.variables.values()]
        given = [literal for literal in literals if any(not premise & ~literal for premise in each)]
        self.restatements = [*each, reduce(operator.and_, given, self.true)]

    def table(self, text: str) -> int:
        for spelling, sign in _SPELLINGS.items():
            text = re.sub(spelling, sign, text, flags=re.IGNORECASE)
        return self._table(read.formula(text)) & self.true

    def _table(self, node: ast.expr) -> int:
        match node:
            case ast.Name(id=name) if name in self.variables:
                return self.variables[name]
            case ast.UnaryOp(ast.Invert(), operand):
                return ~self._table(operand)
            case ast.BinOp(left, ast.BitAnd(), right):
                return self._table(left) & self._table(right)
            case ast.BinOp(left, ast.BitOr(), right):
                return self._table(left) | self._table(right)
            case ast.Compare(left, [ast.LtE()], [right]):
                return ~self._table(left) | self._table(right)
            case ast.Compare(left, [ast.Eq()], [right]):
                return ~(self._table(left) ^ self._table(right))
        raise ValueError("not an answer")

    def give(self, conclusion: str) -> bool:
        """Whether it follows, but neither from one premise nor from the letters that single premises settle."""
        false = ~self.table(conclusion)
        return not self.together & false and all(table & false for table in self.restatements)

    def conclusions(self) -> Iterator[str]:
        """Shortest first. Contradictory premises have none."""
        literals = [sign + name for name in self.variables for sign in ("", "¬")]
        pairs = [f"{a} {sign} {b}" for sign in "∨↔" for a, b in combinations(literals, 2)]
        return filter(self.give, literals + pairs if self.together else [])


def conclusion(answer: str, problem: Problem) -> float:
    text, variables = read.bare(answer), problem.metadata["variables"]
    read.expect(sum(word in variables for word in re.findall(r"\w+", text)) <= MAX_LETTERS)
    return Premises(problem.metadata["premises"], variables).give(text)


def follows(premises: list[str], conclusion: str) -> bool | None:
    """Whether a syllogism is valid. None if that depends on whether a class may be empty."""
    statements = [read.matched(r"(All|No|Some) (.+) are (not )?(.+)", text) for text in [*premises, conclusion]]
    names = sorted({*(subject, predicate) for _, subject, _, predicate in statements})
    classes = dict(zip(names, _columns(len(names)), strict=True))

    def holds(world: int, quantifier: str, subject: str, negated: str | None, predicate: str) -> bool:
        others = ~classes[predicate] if negated or quantifier == "All" else classes[predicate]
        return bool(world & classes[subject] & others) == (quantifier == "Some")

    # A world is the set of kinds of thing that exist in it.
    worlds, truth = range(1 << (1 << len(names))), [True] * len(premises) + [False]
    counterexamples = [world for world in worlds if [holds(world, *statement) for statement in statements] == truth]
    if any(all(world & members for members in classes.values()) for world in counterexamples):
        return False
    return None if counterexamples else True
