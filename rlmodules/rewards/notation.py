"""The many ways to write one answer, brought to one: boxes, lead-ins, signs, thousands and units."""

import re
import unicodedata

_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|(?<=\s)([^\s$]+))")
_BETWEEN_BOXES = re.compile(r"(?:[\s$,;/]|\\[()\[\],]|\\quad|\\text\{|\}|and|or)*")
_HEDGED_BOX = re.compile(r"\bor(?: maybe)?[ $]{1,3}\\boxed|\\boxed\{[^{}]{0,80}\}[ $,(]{1,4}or\b")
_LEAD_IN = re.compile(
    r"^(?:[ *]*(?:the )?(?:final |correct )?(?:answer:|(?:answer|option|choice) is:?)(?:\*\*)?|####|(?<=\n)A:)",
    re.IGNORECASE | re.MULTILINE,
)
_BOLD = re.compile(r"(?<![\w)}\]*])\*\*(?=\S)(.{1,200}?)(?<=\S)\*\*(?![\w({*])")  # a power has operands on both sides
_WRAPPED = re.compile(r"(\*+|`+|\"|')(.+)\1")
_SPELLINGS = {
    r"[−–—]|\b(?:minus|negative) (?=\d)": "-",  # noqa: RUF001
    r"[‘’]": "'",  # noqa: RUF001
    r"\\[dtc]frac": r"\\frac",
    r"\\(?:left|right|displaystyle)(?![a-z])|\\!|\\?\$|[€£¥₹¢]|\b(?:Rs\.?|USD|US\\?\$)(?= ?\d)": "",
    r"(?<!\\)\\[()\[\]]": "",
    r"(?<=\d) ?/ ?(?=(?:second|minute|hour|hr|day|week|month|year|kg|lb|mile)\b)": " per ",
    r"(?<!\\)\\[ ,;:]|\\q?quad|~": " ",
    r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox) ?\{([^{}]*)\}": r" \1",
    r"\{,\}": ",",
    r" ?(?:\\%|%|\bper ?cent\b)": "%",
    r"\^ ?(?:\\circ|\{ ?\\circ ?\})|°|\\degree": " degrees ",
    r"\*\*": "^",
    r"\^ ?(-?\d+(?:\.\d+)?)": r"^{\1}",
    r"[×·⋅]|\\times|\\cdot(?!s)|(?<=\d) ?x ?(?=10\^)": "*",  # noqa: RUF001
    r"(?<=\d)( *k?)N *\*? *m\b": r"\1Nm",
    r"÷|\\div|\u2044": "/",
    r"(?:√|(?<![\\a-z])sqrt) ?(?:\(([^()]*)\)|\{([^{}]*)\}|([\d.]+|[a-z]))": r"\\sqrt{\1\2\3}",
    r"(?<![\\a-zA-Z])(pi|sin|cos|tan|cot|csc|sec(?=\()|log|ln|exp)(?![a-zA-Z])": r"\\\1",
    r"\\frac ?(?:(\d)|\{(-?\d+)\}) ?(?:(\d)|\{(\d+)\})": r"\\frac{\1\2}{\3\4}",
    r"(?<![\d.^/])(\d+) (\d+)/(\d+)": r"\1\\frac{\2}{\3}",
}
_SIGNS = {"π": "pi", "∞": "infty", "±": "pm", "≤": "le", "≥": "ge", "\u222a": "cup", "≈": "approx"}
_COMMANDS = str.maketrans({sign: f"\\{name} " for sign, name in _SIGNS.items()})
_CURRENCIES = {
    "dollar": r"\\\$|^[^$]*\$[^$]*$|\bUSD\b",  # two plain signs enclose a formula
    "cent": "¢",
    "euro": "€",
    "pound": "£",
    "yen": "¥",
    "rupee": r"₹|\bRs\b",
}

_UNITS = {
    "mm": "millimeter millimetre",
    "cm": "centimeter centimetre",
    "m": "meter metre",
    "km": "kilometer kilometre",
    "in": "inch inche",
    "ft": "foot feet",
    "yd": "yard",
    "mi": "mile",
    "mg": "milligram",
    "g": "gram",
    "kg": "kilogram",
    "lb": "pound",
    "oz": "ounce",
    "ml": "milliliter millilitre",
    "l": "liter litre",
    "s": "second sec",
    "min": "minute",
    "h": "hour hr",
    "yr": "year",
    "deg": "degree",
    "sq": "square 2",
    "cu": "cubic 3",
    "mph": "",
    "kmph": "kph",
    "am": "",
    "pm": "",
    "th": "st nd rd",
}
_UNIT_NAMES = {name: unit for unit, names in _UNITS.items() for name in (unit, *names.split())}
# These count only in this letter case: 2 n is a product.
_PREFIXES = {"": "", "m": "milli", "k": "kilo", "K": "kilo", "M": "mega", "G": "giga", "T": "tera"}
_SYMBOLS = {"N": "newton", "J": "joule", "W": "watt", "V": "volt", "Pa": "pascal", "Hz": "hertz", "B": "byte"}
_SYMBOLS["Nm"] = "newtonmetre"  # one word, or it would equal N/m
_SYMBOL = re.compile(rf"(?:(?<= )(?!B)|^(?=\w\w))([mkKMGT]?)({'|'.join(_SYMBOLS)})\b")
_MEASURES = {*_UNITS, *(prefix + name for prefix in _PREFIXES.values() for name in _SYMBOLS.values())}
_LINKS = {"per", "a", "an", "of", "the", "to", "at", "on", "for", "each"}
# Words that hedge, deny or change the number next to them, and so are neither a unit nor a lead-in.
_TELLING = re.compile(
    r"\b(?:or|and|nor|not|no|never|cannot|\w+n't|maybe|perhaps|possibly|either|between|except|than|least|most|over"
    r"|under|above|below|up to|plus|minus|negative|squared|cubed|root|factorial|half|halve|twice|double|third"
    r"|wrong|incorrect|sin|cos|lakh|crore|(?:four|fif|six|seven|eigh|nin|ten|twelf|hundred|thousand|million)th"
    r"|dozen|zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|[mb]illion|trillion|infinity)s?\b",
    re.IGNORECASE,
)
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_ASIDE = re.compile(r"(?<=\w) (?:(?:on|in|for|at) the second\b|in(?= (?!per\b)[a-z]))")  # neither inches nor seconds
_TAIL = re.compile(r"(.*?[\d})%]|.*?\\pi)( ?\(?[^\W\d_](?:[^\W\d_]|[ /.'-]|\^\{[23]\})*\)?)")


def last_box(text: str) -> str | None:
    """What the last \\boxed holds. Boxes that are listed together, as in "A or B", give one list."""
    boxes: list[str] = []
    end = 0
    while box := _BOX.search(text, end):
        if not _BETWEEN_BOXES.fullmatch(text, end, box.start()):
            boxes.clear()
        end, depth = box.end(), 0 if box[1] else 1
        while depth and end < len(text):
            depth += {"{": 1, "}": -1}.get(text[end], 0)
            end += 2 if text[end] == "\\" else 1
        if depth:
            return None
        boxes.append(box[1] or text[box.end() : end - 1].strip())
    return ", ".join(dict.fromkeys(boxes)) if boxes else None


def stated(text: str) -> str:
    """The answer alone, on one line, without its box or a lead-in such as "The answer is"."""
    if (box := last_box(text)) is not None:
        text = text if _HEDGED_BOX.search(text) and text.count("\\boxed") == 1 else box
    return " ".join(_LEAD_IN.split(_BOLD.sub(r"\1", text))[-1].split())


def normalised(text: str) -> str:
    """LaTeX with one spelling for each sign, and no decoration."""
    text = re.sub(r"[⁰¹²³⁴-⁹⁻]+", r"^{\g<0>}", re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text))
    text = unicodedata.normalize("NFKC", text).translate(_COMMANDS).strip().removesuffix(".")
    while wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[2].strip()
    for spelling, sign in _SPELLINGS.items():
        text = re.sub(spelling, sign, text)
    text = re.sub(rf"(?<=\d) ({'|'.join(_SCALES)})\b", lambda scale: f"*10^{{{_SCALES[scale[1]]}}}", text)
    return " ".join(text.split()).removesuffix(".")


def split_unit(text: str, letters: bool) -> tuple[str, set[str]]:
    """The value, and the words of its unit. `letters` is whether the m of 5m is a unit, and not a variable."""
    if not (match := _TAIL.fullmatch(text)) or _TELLING.search(match[2]):
        return text, set()
    value, tail = match.groups()
    if re.fullmatch(r"[-+\d., ]+(?:\* ?10\^\{-?\d+\})?", value):  # after a formula, N is a variable
        tail = _SYMBOL.sub(lambda unit: f" {_PREFIXES[unit[1]]}{_SYMBOLS[unit[2]]}", tail)
    words = re.findall(r"\w+", re.sub(r"\b([ap])\.m\b", r"\1m", _ASIDE.sub("", tail.casefold())))
    units = [_UNIT_NAMES.get(word) or _UNIT_NAMES.get(word.removesuffix("s")) for word in words]
    if tail[0] != " ":
        is_unit = all(units) and (letters or len(words[0]) > 1)
    else:
        is_unit = bool(units[0]) or any(map(is_word, re.findall(r"\w+", _ASIDE.sub("", tail))))
    return (
        (value, {u or w.removesuffix("s") for u, w in zip(units, words, strict=True)} - _LINKS)
        if is_unit
        else (text, set())
    )


def same_currency(first: str, second: str) -> bool:
    """One may name none. Both are as stated, since normalising drops the signs."""
    one, other = (
        {name for name, sign in _CURRENCIES.items() if re.search(rf"{sign}|(?i:(?<!per )\b{name}s?\b)", text)}
        for text in (first, second)
    )
    return not (one and other and one.isdisjoint(other))


def same_unit(first: set[str], second: set[str]) -> bool:
    """One may say less, as "5" does beside "5 cm long", but not leave out part of a unit, as of cm^2 or m/s."""
    less, more = sorted((first, second), key=len)
    measures = (more - less) & _MEASURES
    return less <= more and not (measures and less & {*_MEASURES, "unit"})


def without_lead_in(text: str) -> str:
    """The 5 of "x = 5", "5 = x", "2 + 3 = 5" and "She has 5"."""
    before, _, value = text.rpartition("=")
    if re.search(r"[;<>!]|,(?!\d{3})", before) or _TELLING.search(before):
        return text
    value = before if re.fullmatch(" ?[a-zA-Z]", value) else value
    words = re.match(r"(?:[^\W\d_]|[ ',:])*[ :](?=[-\d\\])", value)
    if words and any(map(is_word, words[0].split())) and not _TELLING.search(words[0]):
        value = value[words.end() :]
    return value.strip()


def is_word(letters: str) -> bool:
    """Whether a run of letters reads as a word, and not as a product of variables."""
    return len(letters) >= 3 and bool(re.search(r"[aeiou]|[^\x00-\x7f]|\wy\w(?<!xyz)|(?-i:[A-Z]s$)", letters, re.I))
