"""The training problems: from a step number to a batch, at the levels that a schedule gives."""

from copy import deepcopy
from random import Random
from typing import Any

from rlmodules.curriculum import Schedule
from rlmodules.episodes import Batch, Group, Problem
from rlmodules.errors import require
from rlmodules.seeds import derive_seed
from rlmodules.tasks import Task
from rlmodules.tasks.splits import reshuffled
from rlmodules.workers import concurrently


class Feed:
    """The arguments are described in `ProblemData`."""

    def __init__(
        self, task: Task, schedule: Schedule, problems_per_step: int, train_size: int | None, seed: int
    ) -> None:
        self.task, self.problems_per_step, self.seed = task, problems_per_step, seed
        self.levels = [*part.all_levels[: part.level_count] for part in task.parts.values()]
        """The levels that are trained on, of all tasks."""
        require(
            train_size is None or train_size >= len(self.levels),
            f"data.train_size must be at least the number of levels, {len(self.levels)}.",
        )
        self.schedules = {name: deepcopy(schedule) if task.mix else schedule for name in task.parts}
        self.drawn = [0] * len(self.levels)
        self.pools = [self._pool(place, train_size) for place in range(len(self.levels))] if train_size else []
        self.probabilities(0, 1)  # options that do not fit the levels fail here

    def _pool(self, place: int, train_size: int) -> list[Problem]:
        level, size = self.levels[place], len(range(place, train_size, len(self.levels)))
        pool = self.task.parts[level.task].splits.distinct(level.number, "train", size, self.seed)
        require(len(pool) == size, f"{level.title} has only about {len(pool)} problems. Lower data.train_size.")
        return pool

    def probabilities(self, step: int, steps: int) -> list[float]:
        """Of each of `levels`, up to a common factor. Each task of a mixture follows the schedule on its own."""
        return [
            part.weight * probability
            for name, part in self.task.parts.items()
            for probability in self.schedules[name].probabilities(step, steps, part.level_count)
        ]

    def draw(self, step: int, steps: int) -> Batch:
        """Each slot draws its task and level on its own, then takes that level's next problem."""
        random = Random(derive_seed(self.seed, "levels", step))
        slots = []
        for place in random.choices(range(len(self.levels)), self.probabilities(step, steps), k=self.problems_per_step):
            slots.append((place, self.drawn[place]))
            self.drawn[place] += 1
        waits = any(level.remote for level in self.levels)
        return Batch(concurrently(self._problem, slots) if waits else [self._problem(slot) for slot in slots])

    def _problem(self, slot: tuple[int, int]) -> Problem:
        place, index = slot
        if not self.pools:
            level = self.levels[place]
            return self.task.parts[level.task].problem(level.number, index, "train", self.seed)
        return reshuffled(self.pools[place], index, self.seed, "pool", place)

    def observe(self, groups: list[Group]) -> None:
        """Show each task's schedule how its groups did. Every rank sees all groups, and so all agree."""
        for name, schedule in self.schedules.items():
            schedule.observe([group for group in groups if group[0].problem.task == name])

    def state_dict(self) -> dict[str, Any]:
        schedules = [(type(schedule).__name__, schedule.state_dict()) for schedule in self.schedules.values()]
        return {"drawn": list(self.drawn), "schedules": schedules}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        require(
            len(state["drawn"]) == len(self.levels),
            f"The checkpoint's run had {len(state['drawn'])} levels, but its task now has {len(self.levels)}. "
            "Restore its files, or pass its final/ folder as --model.name to build on its weights.",
        )
        self.drawn = list(state["drawn"])
        for schedule, (kind, saved) in zip(self.schedules.values(), state["schedules"], strict=True):
            if kind == type(schedule).__name__:  # a resumed run may follow another schedule
                schedule.load_state_dict(saved)
