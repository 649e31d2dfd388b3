"""Problems of reasoning-gym's tasks, made in this process."""

from functools import cache
from itertools import count, islice

from rlmodules.episodes import Problem
from rlmodules.seeds import derive_seed
from rlmodules.tasks import TASKS


def default_levels(name):
    return TASKS[name].default_levels({}) + TASKS[name].default_test_levels({})


@cache
def problems(name, size, **options):
    """`size` problems of each default level, or of the level that `options` describe, each with its source."""
    found = []
    for number, level in enumerate([options] if options else default_levels(name)):
        source = TASKS[name](**level)
        items = filter(None, (source.generate(derive_seed(name, index)) for index in count()))
        found += [(source, Problem(name, number, **item)) for item in islice(items, size)]
    return found
