"""math-verify on untrusted text.

Its `parse` searches prose for anything like an answer, and hands plain expressions to sympy's `parse_expr`, which is
`eval`. So only its LaTeX grammar is used, on the whole text, and only for the commands of school mathematics.
"""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sympy
from math_verify import LatexNormalizationConfig, verify
from math_verify.parser import normalize_latex, parse_latex_cached

CPU_SECONDS = 1.5  # and not wall time, so that a busy machine gives the same verdicts
MAX_EXPONENT = 10_000

_COMMANDS = (
    "frac sqrt pi infty pm mp le leq ge geq ne neq lt gt in cup cap setminus emptyset varnothing mathbb binom dbinom "
    "sin cos tan cot sec csc arcsin arccos arctan sinh cosh tanh log ln exp lfloor rfloor lceil rceil overline "
    "begin end alpha beta gamma delta epsilon theta lambda mu rho sigma tau phi varphi psi omega"
)
_TOKENS = re.compile(
    rf"(?:\\(?:{'|'.join(_COMMANDS.split())})(?![a-zA-Z])|\\[\\{{}}]|[a-zA-Z0-9 +\-*/^_=<>!%|&,;.(){{}}\[\]])*+"
)
# A name's attribute, an exponent of e-notation too large to write out, and numbers side by side, which it would add.
_REFUSED = re.compile(r"\.[ a-zA-Z_]|__|\d[eE][-+]?\d{4}|(?<![_^])\d +\d")


class _TooCostly(BaseException):
    """Not an Exception, which sympy and math-verify would catch and carry on."""


def equivalent(answer: str, reference: str) -> bool:
    """Both are normalised. Text that does not parse, or takes too long to compare, is not equivalent."""
    try:
        with _cpu_limit():
            said, wanted = _parse(answer), _parse(reference)
            if said == wanted:
                return True
            if _is_huge(said) or _has_stray_letters(said, wanted) or _is_unsolvable(said, wanted):
                return False
            return _is_close(said, wanted) and verify(wanted, said, allow_set_relation_comp=True, timeout_seconds=60)
    except _TooCostly, Exception:  # the parser raises plain Exceptions
        return False


def _parse(text: str) -> Any:
    if not _TOKENS.fullmatch(text) or _REFUSED.search(text):
        raise ValueError(text)
    text = re.sub(r"((?<![_^\d])\d+(?= ?\()|\)(?= ?[\d(]))", r"\1*", text)  # it would read 2(3) as 2 + 3
    config = LatexNormalizationConfig(units=False, malformed_operators=True, nits=True, boxed="none")
    return parse_latex_cached(normalize_latex(text.replace("*", r"\cdot "), config))


def _is_huge(expression: Any) -> bool:
    """From the inside out, so that no tower of powers is ever worked out."""
    for node in sympy.postorder_traversal(expression):
        if isinstance(node, sympy.Pow | sympy.exp | sympy.factorial | sympy.binomial):
            size = node.args[-1]
            if size.is_number and not abs(complex(size.evalf(3))) <= MAX_EXPONENT:
                return True
    return False


def _has_stray_letters(said: Any, wanted: Any) -> bool:
    """Words parse as products of variables, so "0 is wrong" would equal 0."""
    return isinstance(said, sympy.Expr) and not set(map(str, said.free_symbols)) <= set(map(str, wanted.free_symbols))


def _is_unsolvable(said: Any, wanted: Any) -> bool:
    """math-verify compares equations by their solutions, so all that have none would be equal."""
    return isinstance(said, sympy.Eq) and isinstance(wanted, sympy.Eq) and not sympy.solve(said, said.free_symbols)


def _is_close(said: Any, wanted: Any) -> bool:
    """math-verify rounds decimals to six places, after which all small numbers are equal."""
    if not all(getattr(side, "is_number", False) and side.is_finite for side in (said, wanted)):
        return True
    return bool(abs((said - wanted).doit().evalf(chop=1e-100)) <= 1e-5 * abs(wanted.doit().evalf()))


@contextmanager
def _cpu_limit() -> Iterator[None]:
    def stop(*args: object) -> None:
        raise _TooCostly

    previous = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS, 0.5)  # again and again, in case a bare `except` takes one
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
