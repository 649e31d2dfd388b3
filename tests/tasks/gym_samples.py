"""Problems of reasoning-gym's tasks, made in this process."""

import os
from functools import cache
from itertools import count, islice

from rlmodules.episodes import Problem
from rlmodules.seeds import derive_seed
from rlmodules.tasks import TASKS

FULL = bool(os.environ.get("FULL_SWEEP"))


def default_levels(name):
    return TASKS[name].default_levels({}) + TASKS[name].default_test_levels({})


@cache
def source_of(name, number):
    return TASKS[name](**default_levels(name)[number])


@cache
def problems(name, size, **options):
    """`size` problems of each default level, or of the level that `options` describe, each with its source."""
    found = []
    for number in range(1 if options else len(default_levels(name))):
        source = TASKS[name](**options) if options else source_of(name, number)
        items = filter(None, (source.generate(derive_seed(name, index)) for index in count()))
        found += [(source, Problem(name, number, **item)) for item in islice(items, size)]
    return found


def describe(levels):
    """As in the manual's table: each option's values, level by level."""
    parts = []
    for name in levels[0]:
        high = name.replace("min_", "max_")
        is_range = name.startswith("min_") and high in levels[0]
        values = [[level[name], level[high]] if is_range else [level[name]] for level in levels]
        texts = [" to ".join(dict.fromkeys(map(str, ends))) for ends in values]
        if isinstance(values[0][0], list | tuple):
            parts.append(f"`{name}` varies")
        elif not (name.startswith("max_") and name.replace("max_", "min_") in levels[0]):
            label = "*" + name.removeprefix("min") if is_range else name
            parts.append(f"`{label}` {', '.join(texts if len(set(texts)) > 1 else texts[:1])}")
    return "; ".join(parts) or "no options"
