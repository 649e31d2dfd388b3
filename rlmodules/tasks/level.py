"""One level of a task. Its source's calls go to the verifier pool, unless the source is known to be bounded."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import count
from typing import Any

from rlmodules.episodes import Problem
from rlmodules.errors import ConfigError, require
from rlmodules.registry import check_options
from rlmodules.seeds import derive_seed
from rlmodules.tasks.source import Item, Source
from rlmodules.workers import Limits, Remote, Stuck, WorkerError

MAX_FAILURES = 30  # in a row, of which a stuck call counts as several
STUCK_COST = 6


class Level:
    def __init__(self, task: str, number: int, kind: type[Source], options: dict[str, Any], limits: Limits) -> None:
        self.task, self.number, self.title = task, number, f"Level {number} of {task}"
        try:
            check_options(kind, options)
            self.source = kind(**options)
        except (ConfigError, TypeError) as error:
            raise ConfigError(f"{self.title}: {error}") from error
        self.remote = Remote(partial(kind, **options), limits) if kind.isolated else None
        self.failures: list[str] = []
        """Why the generator got stuck or raised, once for each time."""

    def call(self, method: str, *arguments: Any) -> Any:
        return self.remote.call(method, *arguments) if self.remote else getattr(self.source, method)(*arguments)

    @cached_property
    def rows(self) -> Sequence[Item] | None:
        rows = self.source.rows()
        require(rows is None or len(rows), f"{self.title} has no problems.")
        return rows

    def problem_of(self, item: Item) -> Problem:
        return Problem(self.task, self.number, item["question"], item.get("answer"), item.get("metadata") or {})

    def key(self, problem: Problem) -> int:
        """The same for problems with the same content."""
        return derive_seed(self.source.content(problem))

    def generate(self, *names: object) -> Problem:
        """The problem that `names` stand for. A seed that gives none is passed over."""
        failures, cause = 0, "Widen its ranges."
        for attempt in count():
            require(failures < MAX_FAILURES, f"{self.title} gives no problems. {cause}")
            seed = derive_seed(*names, attempt) if attempt else derive_seed(*names)
            try:
                if item := self.call("generate", seed):
                    break
                failures += 1
            except WorkerError as error:
                failures, cause = failures + (STUCK_COST if isinstance(error, Stuck) else 1), f"Its generator {error}."
                self.failures.append(cause)
        return self.problem_of(item)
