"""The LightningDataModule: from a step number to problems."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, zip_longest
from math import ceil, inf
from random import Random
from typing import Any

from lightning import LightningDataModule, Trainer

from rlmodules.curriculum import Schedule, balanced
from rlmodules.episodes import Batch, Problem
from rlmodules.errors import require
from rlmodules.seeds import derive_seed, run_seed
from rlmodules.tasks import Split, Task


class ProblemData(LightningDataModule):
    """Draws each step's problems from a task, at the levels that a schedule gives.

    Args:
        task: The task and its levels.
        schedule: The curriculum: balanced, classic, cosine, gaussian or a class path. Null is balanced.
        prompts_per_step: Problems per step, over all ranks.
        train_size: Train on a fixed pool of this many problems, shared evenly by the levels. Null is endless.
        seed: The seed of the training problems. Null takes `seed_everything`.
        eval_size: Different problems per level for validation and for testing, the same in every run.
        eval_batch_size: Problems per validation or test batch, over all ranks.
        accumulate_grad_batches: Multiplies `prompts_per_step`.
    """

    trainer: Trainer

    def __init__(
        self,
        task: Task,
        schedule: Schedule | None = None,
        prompts_per_step: int = 8,
        train_size: int | None = None,
        seed: int | None = None,
        eval_size: int = 128,
        eval_batch_size: int = 128,
        accumulate_grad_batches: int = 1,
    ) -> None:
        super().__init__()
        sizes = {"prompts_per_step": prompts_per_step, "eval_size": eval_size, "eval_batch_size": eval_batch_size}
        for name, size in sizes.items():
            require(size >= 1, f"data.{name} must be at least 1.")
        require(accumulate_grad_batches >= 1, "trainer.accumulate_grad_batches must be at least 1.")
        require(
            train_size is None or train_size >= task.level_count,
            f"data.train_size must be at least the number of levels, {task.level_count}.",
        )
        self.task = task
        self.schedule = schedule or balanced()
        self.problems_per_step = prompts_per_step * accumulate_grad_batches
        self.train_size = train_size
        self.seed = run_seed() if seed is None else seed
        self.eval_size, self.eval_batch_size = eval_size, eval_batch_size
        self.drawn = [0] * task.level_count
        self.pools = [self._pool(level) for level in range(task.level_count)] if train_size else []
        self.schedule.probabilities(0, 1, task.level_count)  # options that do not fit the levels fail here

    def _pool(self, level: int) -> list[Problem]:
        size = len(range(level, self.train_size or 0, self.task.level_count))
        pool = list(islice(self.task.distinct_problems(level, "train", self.seed), size))
        require(len(pool) == size, f"Level {level} has only about {len(pool)} problems. Lower data.train_size.")
        return pool

    def draw(self, step: int, steps: int) -> Batch:
        """Each slot draws its level on its own, then takes that level's next problem."""
        weights = self.schedule.probabilities(step, steps, self.task.level_count)
        levels = Random(derive_seed(self.seed, "levels", step)).choices(
            range(self.task.level_count), weights, k=self.problems_per_step
        )
        return Batch([self._next_problem(level) for level in levels])

    def _next_problem(self, level: int) -> Problem:
        index = self.drawn[level]
        self.drawn[level] += 1
        if not self.pools:
            return self.task.problem(level, index, "train", self.seed)
        pool = self.pools[level]
        lap, place = divmod(index, len(pool))
        return pool[_shuffled(len(pool), derive_seed(self.seed, "pool", level, lap))[place]]

    def evaluation_batches(self, split: Split, levels: int) -> list[Batch]:
        """The levels are interleaved, so that a limit on batches still covers them all."""
        per_level = [islice(self.task.distinct_problems(level, split), self.eval_size) for level in range(levels)]
        problems = [problem for row in zip_longest(*per_level) for problem in row if problem]
        size = self.eval_batch_size
        return [Batch(problems[start : start + size], start) for start in range(0, len(problems), size)]

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        if stage == "fit":
            by_steps = trainer.max_epochs == -1 or trainer.fast_dev_run  # type: ignore[attr-defined]
            require(
                self.train_size or (trainer.max_steps > 0 and by_steps),
                "Problems are endless: set trainer.max_steps. trainer.max_epochs needs a pool: set data.train_size.",
            )
            require(
                trainer.max_steps > 0 or trainer.max_epochs != -1,
                "Schedules need the length of the run: set trainer.max_steps or trainer.max_epochs.",
            )
            require(
                self.problems_per_step >= trainer.world_size,
                f"{trainer.world_size} ranks cannot share {self.problems_per_step} problems. "
                "Raise data.prompts_per_step.",
            )
        self.evaluation: list[Batch] = []
        if stage == "test":
            self.evaluation = self.evaluation_batches("test", len(self.task.sources))
        elif trainer.limit_val_batches:
            self.evaluation = self.evaluation_batches("val", self.task.level_count)

    def steps_per_epoch(self, trainer: Trainer) -> int:
        return ceil(self.train_size / self.problems_per_step) if self.train_size else trainer.max_steps

    def planned_steps(self, trainer: Trainer) -> float:
        """The length of a run that has not started."""
        steps = trainer.max_steps if trainer.max_steps > 0 else inf
        epochs = trainer.max_epochs or -1
        return min(steps, epochs * self.steps_per_epoch(trainer)) if self.train_size and epochs > 0 else steps

    def sample_problems(self) -> list[Problem]:
        """Problems to check a model's context against, before it loads."""
        training = [self.task.problem(level, index) for level in range(self.task.level_count) for index in range(8)]
        return training + [problem for batch in self.evaluation for problem in batch.problems]

    def train_dataloader(self) -> "_Steps":
        return _Steps(self)

    def val_dataloader(self) -> "_Batches":
        return _Batches(self.evaluation)

    def test_dataloader(self) -> "_Batches":
        return _Batches(self.evaluation)

    def transfer_batch_to_device(self, batch: Batch, device: Any, dataloader_idx: int) -> Batch:
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {"drawn": list(self.drawn)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.drawn = list(state_dict["drawn"])


@lru_cache(maxsize=64)
def _shuffled(size: int, seed: int) -> list[int]:
    return Random(seed).sample(range(size), size)


class _Steps:
    """One epoch. It has a length, so Lightning does not read ahead, and each batch is drawn when its step begins."""

    def __init__(self, data: ProblemData) -> None:
        self.data = data

    def __len__(self) -> int:
        return self.data.steps_per_epoch(self.data.trainer)

    def __iter__(self) -> Iterator[Batch]:
        trainer = self.data.trainer
        for _ in range(len(self)):
            yield self.data.draw(trainer.global_step, int(trainer.estimated_stepping_batches))


class _Batches:
    """Lightning would take a plain list for a list of loaders."""

    def __init__(self, batches: list[Batch]) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.batches)
