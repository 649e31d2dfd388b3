"""reasoning-gym's tasks. The library makes the problems, and none of its scorers ever sees an answer."""

from rlmodules.tasks.gym.catalogue import CATALOGUE
from rlmodules.tasks.gym.source import source_for
from rlmodules.tasks.source import TASKS

for _name in CATALOGUE:
    TASKS.register(_name)(source_for(_name))
