"""Verifiers of tasks with one right answer, which may be spelt in several ways."""
# ruff: noqa: RUF001

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import ROUND_HALF_DOWN, Context, Decimal
from fractions import Fraction
from typing import Any

from rlmodules.episodes import Problem
from rlmodules.rewards import reading as read

Verifier = Callable[[str, Problem], float]
"""1 or True if the answer is right. A `ValueError` means that it is not even of the right kind."""

_SYNONYMS = {"yes": "true", "no": "false", "grey": "gray"}
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")


def same(parse: Callable[[str], object]) -> Verifier:
    return lambda answer, problem: parse(answer) == parse(str(problem.answer))


def share(said: list[Any], wanted: list[Any]) -> float:
    """The share of right entries, beyond those that repeating the commonest one would get."""
    if said == wanted:
        return 1.0
    free = max(Counter(wanted).values())
    return max(sum(a == b for a, b in zip(said, wanted, strict=True)) - free, 0) / max(len(wanted) - free, 1)


def ordering(parse: Callable[[str], list[Any]]) -> Verifier:
    """The right entries in another order get partial credit."""

    def verify(answer: str, problem: Problem) -> float:
        said, wanted = parse(answer), parse(str(problem.answer))
        return share(said, wanted) if sorted(said) == sorted(wanted) else 0.0

    return verify


def is_close(said: Fraction, exact: Fraction | float, unit: Fraction | float) -> bool:
    """Whether `said` is as near as `exact` rounded to a `unit` can be, whichever way a half is rounded."""
    return abs(said - Fraction(exact)) <= Fraction(unit) * Fraction(500_001, 1_000_000)


def has_figures(said: Fraction, exact: Decimal, figures: int) -> bool:
    return is_close(said, Fraction(exact), Fraction(10) ** (exact.adjusted() + 1 - figures) if exact else 0)


# Words


def words(text: str) -> list[str]:
    return read.bare(text).split()


def caseless(text: str) -> list[str]:
    return words(text.casefold())


def letters(text: str) -> str:
    return "".join(read.items(text.casefold()))


def word(text: str) -> str:
    said = " ".join(caseless(text)).replace("-in-law", " in law")
    return _SYNONYMS.get(said, said)


def number_or_word(answer: str, problem: Problem) -> float:
    return same(read.number if str(problem.answer).isdigit() else word)(answer, problem)


def roles(text: str) -> list[tuple[str, ...]]:
    return sorted(read.steps(text.casefold(), r"(?!and\b)([a-z]++)(?: is(?: an?)? | ?[:=-] ?)([a-z]++)"))


def groups(text: str) -> list[list[str]]:
    """A list of lists of words, whose outer order does not matter."""
    found = read.data(text)
    read.expect(isinstance(found, list | tuple) and all(isinstance(group, list | tuple) for group in found))
    read.expect(all(isinstance(entry, str) for group in found for entry in group))
    return sorted(map(list, found))


def unordered_groups(text: str) -> list[list[str]]:
    return sorted(map(sorted, groups(text)))


def palindrome(answer: str, problem: Problem) -> float:
    said = letters(answer)
    return said == said[::-1] and sorted(said) == sorted(problem.metadata["letters"])


# Numbers


def quantity(text: str) -> Fraction:
    """A number that may have a name before it, or a unit that does not change its value."""
    text = re.sub(r"^[a-zA-Z] ?= ?|^\\?[$€£]|(?:°|\\?%| degrees|\^\\circ|\^\{\\circ\})$", "", read.bare(text))
    return read.number(text)


def hexadecimal(text: str) -> int:
    (digits,) = read.matched(r"(-?(?:0x)?[0-9a-f]+)", read.bare(text).lower())
    return int(digits, 16)


def in_base(answer: str, problem: Problem) -> float:
    (digits,) = read.matched(r"([0-9a-z]+)", read.bare(answer).lower())
    return int(digits, problem.metadata["target_base"]) == problem.metadata["decimal_value"]


def complex_number(text: str) -> tuple[Fraction, Fraction]:
    text = re.sub(r"[\s*()]", "", read.bare(text)).replace("+-", "-").replace("j", "i")
    if not text.endswith("i"):
        return read.number(text), Fraction(0)
    split = max(text.rfind("+"), text.rfind("-"), 0)
    real, imaginary = text[:split] or "0", text[split:-1]
    return read.number(real), read.number(f"{imaginary}1" if imaginary in ("", "+", "-") else imaginary)


def factors(text: str) -> Counter[int]:
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹]+", lambda power: "^" + power[0].translate(_SUPERSCRIPTS), read.bare(text))
    found: Counter[int] = Counter()
    for factor in re.split(r"\\times|\\cdot|[×x*·,]", text.replace("**", "^").strip("[]")):
        prime, power = read.matched(r"([0-9]+)(?: ?\^ ?\{?([1-9][0-9]*)\}?)?", factor.strip())
        found[int(prime)] += int(power or 1)
    return found


def duration(text: str) -> Fraction:
    """In seconds. A number alone counts days."""
    pattern = r"(?:(\d++)(?: days?,? ?|$))?(?:(\d++):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)?"
    parts = read.matched(pattern, " ".join(caseless(text)))
    read.expect(any(parts))
    return sum((Fraction(part or 0) * unit for part, unit in zip(parts, (86400, 3600, 60, 1), strict=True)), Fraction())


def probability(answer: str, problem: Problem) -> float:
    exact, text = Fraction(**problem.metadata["rational"]), read.bare(answer)
    if "/" in text or "frac" in text:
        return Fraction(*read.fraction(text)) == exact
    said = read.number(re.sub(r"\\?%$", "", text)) / (100 if text.endswith("%") else 1)
    return has_figures(said, Decimal(float(exact)), 4)


def significant(answer: str, problem: Problem) -> float:
    return has_figures(read.number(answer), Decimal(problem.metadata["exact"]), problem.metadata["figures"])


def rounded_half_up(answer: str, problem: Problem) -> float:
    half_down = Context(problem.metadata["figures"], ROUND_HALF_DOWN).plus(Decimal(problem.metadata["exact"]))
    is_half = half_down != Decimal(str(problem.answer))
    return significant(answer, problem) and not (is_half and read.number(answer) == half_down)


def candidate(answer: str, problem: Problem) -> float:
    # Candidates differ by a thousandth or more, and are shown with the noise of floats.
    return is_close(read.number(answer), problem.metadata["solution"], 1e-4)


def _all_close(said: Sequence[Fraction], exact: Sequence[float], unit: float) -> bool:
    return len(said) == len(exact) and all(is_close(a, b, unit) for a, b in zip(said, exact, strict=True))


def measures(answer: str, problem: Problem) -> float:
    said = read.items(read.bare(answer).removesuffix("degrees"))
    return _all_close([quantity(entry) for entry in said], problem.metadata["exact"], 1e-3)


def roots(answer: str, problem: Problem) -> float:
    said = read.numbers(re.sub(rf"\b{problem.metadata['variable']} ?=|\b(?:and|or)\b", " ", answer))
    return _all_close(sorted(set(said)), problem.metadata["exact"], 1e-4)


def pooled(answer: str, problem: Problem) -> float:
    exact = problem.metadata["solution"]
    said = read.number_grid(answer, len(exact[0]))
    return _all_close([*row for row in said], [*row for row in exact], 1e-2)


# Structures


def matrix(answer: str, problem: Problem) -> float:
    wanted = str(problem.answer)
    width = len(read.items(re.split(r"[\n\]]", wanted)[0]))
    return read.number_grid(answer, width) == read.number_grid(wanted, width)


def picture(text: str) -> list[str]:
    return [row for line in read.bare(text).splitlines() if (row := "".join(line.split()))]


def json_value(answer: str, problem: Problem) -> float:
    """The question calls the output `return`, and asks for an object's keys to match."""
    wanted = problem.metadata["output_data"]
    if isinstance(wanted, str):  # with or without its quotes
        if wanted in (answer, read.bare(answer)):
            return True
        (said,) = read.data(f"[{read.unfenced(answer)}]")  # in brackets, or its quotes would be stripped
    else:
        said = read.data(answer)
    return _is_equal(said, wanted) or _is_equal(said, {"return": wanted})


def _is_equal(said: Any, wanted: Any) -> bool:
    match wanted, said:
        case dict(), dict():
            said = {str(key): value for key, value in said.items()}
            return said.keys() == wanted.keys() and all(_is_equal(said[key], wanted[key]) for key in wanted)
        case list(), list() | tuple():
            return len(said) == len(wanted) and all(map(_is_equal, said, wanted, strict=True))
        case (bool(), _) | (_, bool()):
            return said is wanted
        case float(), int() | float():
            return math.isclose(said, wanted, rel_tol=1e-6, abs_tol=1e-12)
    return said == wanted
