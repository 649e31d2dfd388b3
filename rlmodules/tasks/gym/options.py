"""A level's options, checked and turned into the library's config."""

from dataclasses import fields
from datetime import date
from enum import Enum
from math import isfinite
from typing import Any

from reasoning_gym.factory import DATASETS

from rlmodules.errors import ConfigError, require, unknown

MAX_CHARACTERS = "max_characters"
"""An option of ours, for every task: longer questions are passed over."""

# Seeds are the run's. The others would change a question in a way that its verifier does not follow.
_FIXED = {"seed", "size", "board_format_opts", "input_prediction_probability", "puzzle24.operators"}
_FIXED |= {"time_intervals.min_time", "time_intervals.max_time"}  # the library ignores them
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", list: "a list"}
_UNSET = {"difficulty": 0, "tasks": [""], "static_word": "", "static_font": ""}  # the types of defaults that are None


def config_of(task: str, options: dict[str, Any]) -> Any:
    kind = DATASETS[task][1]
    defaults = vars(kind())
    known = {option.name: option.type for option in fields(kind) if not {option.name, f"{task}.{option.name}"} & _FIXED}
    given = {}
    for name, value in options.items():
        if name == MAX_CHARACTERS:
            require(type(value) is int and value > 0, f"{name} must be a whole number above 0, not {value!r}.")
        elif name not in known:
            raise unknown("option", name, [*known, MAX_CHARACTERS])
        elif value is not None or defaults[name] is not None:
            like = 0.0 if known[name] is float else _UNSET[name] if defaults[name] is None else defaults[name]
            given[name] = _converted(name, value, like)
    values = defaults | given
    for low, high in ((name, name.replace("min_", "max_")) for name in known if name.startswith("min_")):
        if high in known and values[high] != -1:  # word_ladder's "no limit"
            require(values[low] <= values[high], f"{low} ({values[low]}) is above {high} ({values[high]}).")
    try:
        config = kind(**given, seed=0, size=1)
        getattr(config, "validate", lambda: None)()
    except (AssertionError, ValueError) as error:
        raise ConfigError(f"{str(error).rstrip('.') or f'{options} is out of range'}.") from error
    return config


def _converted(name: str, value: Any, like: Any) -> Any:
    """`value` as the type of `like`."""
    if isinstance(like, Enum):
        choices = {choice.value: choice for choice in type(like)}
        if value not in list(choices):
            raise unknown(name, str(value), choices)
        return choices[value]
    if isinstance(like, list | tuple):
        require(isinstance(value, list | tuple) and value, f"{name} must be a list with entries, not {value!r}.")
        entry = float(like[0]) if type(like[0]) is int else like[0]
        return type(like)(_converted(name, each, entry) for each in value)
    if isinstance(like, date):
        try:
            return date.fromisoformat(str(value))
        except ValueError as error:
            raise ConfigError(f"{name} must be a date such as 2020-12-31, not {value!r}.") from error
    fits = type(value) in (int, float) and isfinite(value) if type(like) is float else type(value) is type(like)
    require(fits, f"{name} must be {_KINDS[type(like)]}, not {value!r}.")
    return value
