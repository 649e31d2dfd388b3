"""Whether an answer is a spelling of the reference: as text, as a number with a unit, or as mathematics."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from rlmodules.rewards.notation import (
    is_word,
    normalised,
    same_currency,
    same_unit,
    split_unit,
    stated,
    without_lead_in,
)
from rlmodules.rewards.verifiers import VERIFIERS, reference_of
lazy from rlmodules.rewards.symbolic import equivalent

MAX_CHARACTERS = 500  # more than the reference has
MIN_DIGITS, MIN_PLACES = 6, 4  # of a decimal that stands for a fraction

_DIGITS = r"(?!0)\d{1,3}(?:,\d{3})+|(?!0)\d{1,3}(?: \d{3})+|\d{1,2}(?:,\d\d)+,\d{3}|\d+"
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?P<decimal>(?:{_DIGITS})(?:\.\d*)?|\.\d+)"
    r"(?:[eE](?P<e>[-+]?\d{1,3})| ?\* ?10\^\{(?P<power>-?\d{1,3})\})?"
    r"|(?:(?P<whole>\d+) ?)?\\frac\{(?P<top>-?\d+)\}\{(?P<bottom>0*[1-9]\d*)\}"
    r"|(?P<left>\d+) ?/ ?(?P<right>0*[1-9]\d*))(?P<percent>%)?"
)
# Ranges, dates, versions, times and ratios, single words, and codes such as H2O.
_NOT_ARITHMETIC = re.compile(r"\d+-\d+|\d+(?:[-/.]\d+){2,}|.*\d ?: ?\d.*|[^\W\d_][^\W_]+")
_BASE = re.compile(r"^-?\d[\dA-F.]*_\{?(\d+)\}?$")  # which math-verify drops
_UNWORKED = re.compile(r"[\d)}!] ?[-+*(]")
_EXACT = re.compile(r"\\(?:frac|sqrt|pi|ln|log)|/")
_ROUNDING = re.compile(rf"^(.*(?:{_EXACT.pattern})[^=,]*?) ?\\approx ?-?[\d.]+%?")
_VARIABLES = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]+")
_LETTER = re.compile(r"(?:(?:option|choice) )?[(\[]?([a-z])(?:[)\].:] ?(.*)| - (.*)| \((.*)\))?", re.IGNORECASE)


@VERIFIERS.register("math")
def math(content: str, batch_item: Mapping[str, Any]) -> float:
    """The reference answer in any spelling that means the same, through math-verify."""
    reference, choices = reference_of(batch_item), batch_item.get("metadata", {}).get("choices")
    if isinstance(choices, dict) and reference in choices:
        return float(same_choice(content, reference, choices))
    return float(same_answer(content, reference, batch_item.get("question", "")))


def same_answer(answer: str, reference: str, question: str = "") -> bool:
    """Call it in a main thread. An expression that is only copied from `question` is no answer to it."""
    if answer.split() == reference.split():
        return True
    answer, reference = stated(answer), stated(reference)
    if len(answer) > len(reference) + MAX_CHARACTERS or not same_currency(answer, reference):
        return False
    answer, reference = _cases_apart(normalised(answer), normalised(reference))
    if _EXACT.search(split_unit(reference, letters=False)[0]) and r"\approx" not in reference:
        answer = _ROUNDING.sub(r"\1", answer)
    answer, reference = (text.replace(r"\approx", "=") for text in (answer, reference))
    if _tight(answer) == _tight(reference):
        return bool(answer)
    wanted, wanted_unit = split_unit(reference, letters=False)
    if re.fullmatch(r"-?\d+,\d+%?", wanted) and not _NUMBER.fullmatch(wanted) and not re.search(",|and|or", answer):
        wanted = wanted.replace(",", ".")  # a spreadsheet's decimal comma, unless both are lists
    is_number = bool(_NUMBER.fullmatch(wanted))
    said, said_unit = split_unit(without_lead_in(answer) if is_number else answer, letters=is_number)
    if not same_unit(said_unit, wanted_unit):
        return False
    if _tight(said) == _tight(wanted):
        return True
    if _is_text(wanted):
        return _tight(without_lead_in(said) if "=" in said else said) == _tight(wanted)
    if _is_copied(said, wanted, question) or len({*_BASE.findall(said), *_BASE.findall(wanted)}) > 1:
        return False
    if (first := _NUMBER.fullmatch(said)) and (second := _NUMBER.fullmatch(wanted)):
        return _same_number(first, second)
    if (
        not is_number
        and not re.search(r"=|\\\{", wanted)
        and (listed := _numbers(wanted))
        and len(set(listed)) < len(listed)
    ):
        return _numbers(said) == listed  # math-verify compares lists as sets
    return not (is_number and _UNWORKED.search(said)) and equivalent(said, wanted)


def same_choice(answer: str, letter: str, choices: dict[str, str]) -> bool:
    """A letter, an option's text, or both. Options with the same text are equally right."""
    if len(said := stated(answer)) > max(map(len, choices.values())) + MAX_CHARACTERS:
        return False
    right = {name for name, text in choices.items() if _tight(text) == _tight(choices[letter])}
    if _tight(said) == _tight(choices[letter]) and said.upper() not in choices:
        return True
    plain = normalised(said)
    letter_first = re.sub(r"^(.+) \((?:[Oo]ption )?([A-Z])\)$", r"\2) \1", plain)
    if (match := _LETTER.fullmatch(plain) or _LETTER.fullmatch(letter_first)) and match[1].upper() in choices:
        text = match[2] or match[3] or match[4]
        return match[1].upper() in right and (not text or same_answer(text, choices[letter]))
    return same_answer(said, choices[letter]) and not any(same_answer(said, choices[n]) for n in choices.keys() - right)


def _tight(text: str) -> str:
    """Without letter case, and without spaces but those between words or numbers."""
    return re.sub(r"(?<!\w) | (?!\w)|(?<=\d) (?=\D)", "", text.casefold())


def _cases_apart(answer: str, reference: str) -> tuple[str, str]:
    """Letter case is ignored from here on. So in a formula with both R and r, R gets a letter of its own."""
    runs = _VARIABLES.findall(reference)
    letters = set() if any(map(is_word, runs)) else set("".join(runs))
    capitals = sorted(letter for letter in letters if letter.isupper() and letter.lower() in letters)
    unused = (letter for letter in "zwvqjkpbcf" if letter not in (answer + reference).lower())
    table = str.maketrans(dict(zip(capitals, unused, strict=False)))
    return answer.translate(table), reference.translate(table)


def _numbers(text: str) -> list[Fraction]:
    """In order of size, if it is a list of plain numbers."""
    parts = re.split(r",? (?:and|or) |[,;]", text.removeprefix(r"\{").removesuffix(r"\}"))
    items = [_NUMBER.fullmatch(part.rpartition("=")[2].strip()) for part in parts]
    names = {part.rpartition("=")[0].strip() for part in parts} - {""}
    return sorted(_value(item) for item in items if item) if all(items) and len(names) < 2 else []


def _is_text(reference: str) -> bool:
    """Read as mathematics, Paris would equal Pairs, and 2024-01-05 would equal 2018."""
    has_words = any(map(is_word, re.findall(r"[^\W\d_]+", reference))) and not re.search(r"[\\+^=*/<>]", reference)
    return has_words or bool(_NOT_ARITHMETIC.fullmatch(reference))


def _is_copied(said: str, wanted: str, question: str) -> bool:
    if number := _NUMBER.fullmatch(said):
        bottom = number["bottom"] or number["right"]
        if not bottom or _value(number).denominator == int(bottom):
            return False
    other_numbers = sorted(re.findall(r"\d+", said)) != sorted(re.findall(r"\d+", wanted))
    return other_numbers and _tight(said) in _tight(normalised(" ".join(question.split())))


def _value(number: re.Match[str]) -> Fraction:
    if number["decimal"]:
        value = Fraction(re.sub("[ ,]", "", number["decimal"])) * Fraction(10) ** int(
            number["e"] or number["power"] or 0
        )
    else:
        top, bottom = number["top"] or number["left"], number["bottom"] or number["right"]
        value = int(number["whole"] or 0) + Fraction(int(top), int(bottom))
    return -value if number["sign"] == "-" else value


def _same_number(said: re.Match[str], wanted: re.Match[str]) -> bool:
    """Exactly, since math-verify's rounding to six places would make 0.0000001 equal 0.0000002."""
    first, second = _value(said), _value(wanted)
    pairs = [(first, second)]
    if said["percent"] != wanted["percent"]:  # 25% is both 25 and 0.25
        pairs.append((first / 100, second) if said["percent"] else (first, second / 100))
    for decimal, other in (said, wanted), (wanted, said):
        text = decimal[0].lstrip("+-")
        if re.fullmatch(r"\d*\.\d+", text) and (digits := len(text.lstrip("0.").replace(".", ""))) >= MIN_DIGITS:
            if not other["decimal"] and (places := len(text.partition(".")[2])) >= MIN_PLACES:
                pairs.append((_value(decimal), round(_value(other), places)))
            elif other["decimal"] and decimal is wanted and digits >= 16:  # a program's 0.30000000000000004
                pairs.append((first, Fraction(f"{float(second):.15g}")))
    return any(one == another for one, another in pairs)
