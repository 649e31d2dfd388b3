"""The LightningDataModule: each command's problems, as the Trainer asks for them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from heapq import nlargest
from itertools import zip_longest
from math import ceil, inf
from typing import Any

from lightning import LightningDataModule, Trainer
from lightning.pytorch.utilities import rank_zero_info

from rlmodules.curriculum import Schedule, balanced
from rlmodules.episodes import Batch, Problem
from rlmodules.errors import require
from rlmodules.feed import Feed
from rlmodules.seeds import run_seed
from rlmodules.tasks import Split, Task
from rlmodules.tasks.check import check_task
from rlmodules.tasks.questions import read_questions


class ProblemData(LightningDataModule):
    """Draws each step's problems from a task, at the levels that a schedule gives.

    Args:
        task: The task and its levels.
        schedule: The curriculum: a name from `list schedules`, or a class path. Null is balanced.
        prompts_per_step: Problems per step, over all ranks.
        oversampling: Multiplies it, to make up for the groups that model.drop_flat_groups drops.
        shaping: An algorithm's reward terms. They are added to `task.rewards`, which wins where both name one.
        train_size: Train on a fixed pool of this many problems, shared evenly by the levels. Null is endless.
        seed: The seed of the training problems. Null takes `seed_everything`.
        eval_size: Different problems per level for validation and for testing.
        eval_seed: Picks those problems, and seeds their episodes. Runs with other training seeds meet the same ones.
        eval_temperature: Of `validate`, `test`, `predict` and the validation within `fit`. 0 is greedy.
        eval_samples: Episodes per problem there. Above 1, pass@k is reported too.
        eval_budgets: `validate` and `test` run once with each of these as model.thinking.max_tokens.
        eval_batch_size: Problems per validation or test batch, over all ranks.
        questions: The file whose `question` column `predict` answers.
        output: The JSON Lines file for its answers. Null puts it in the run folder.
        check: Run the `check` command's tests of the verifier before training.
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
        eval_seed: int = 0,
        eval_temperature: float = 0.0,
        eval_samples: int = 1,
        eval_budgets: list[int] | None = None,
        eval_batch_size: int = 128,
        questions: str | None = None,
        output: str | None = None,
        check: bool = False,
        oversampling: float = 1.0,
        shaping: dict[str, Any] | None = None,
        accumulate_grad_batches: int = 1,
    ) -> None:
        super().__init__()
        sizes = {"prompts_per_step": prompts_per_step, "eval_size": eval_size, "eval_batch_size": eval_batch_size}
        for name, size in (sizes | {"eval_samples": eval_samples}).items():
            require(size >= 1, f"data.{name} must be at least 1.")
        require(eval_temperature >= 0, "data.eval_temperature must not be negative.")
        require(eval_temperature or eval_samples == 1, "Greedy samples are all alike: set data.eval_temperature too.")
        require(accumulate_grad_batches >= 1, "trainer.accumulate_grad_batches must be at least 1.")
        require(1 <= oversampling < inf, "data.oversampling must be at least 1.")
        task = replace(task, rewards=shaping | task.rewards) if shaping else task
        self.task, self.check = task, check
        self.problems_per_step = round(prompts_per_step * accumulate_grad_batches * oversampling)
        self.train_size = train_size
        seed = run_seed() if seed is None else seed
        self.feed = Feed(task, schedule or balanced(), self.problems_per_step, train_size, seed)
        self.eval_size, self.eval_seed, self.eval_batch_size = eval_size, eval_seed, eval_batch_size
        self.eval_temperature, self.eval_samples, self.eval_budgets = eval_temperature, eval_samples, eval_budgets
        self.questions, self.output = questions, output

    def evaluation_batches(self, split: Split) -> list[Batch]:
        """The levels are interleaved, so that a limit on batches still covers them all."""
        per_level = []
        for part in self.task.parts.values():
            unseen = partial(part.splits.distinct, split=split, size=self.eval_size, seed=self.eval_seed)
            found = [unseen(level) for level in range(part.level_count)]
            if unsplit := [level for level, problems in enumerate(found) if not problems]:
                held_out = part.all_levels[part.level_count :]
                rank_zero_info(
                    f"{part.title} has too few problems at levels {unsplit} to set some aside, so all are trained on. "
                    + ("Its test levels are evaluated instead." if held_out else "To evaluate it, add test_levels.")
                )
            if unsplit or split == "test":
                found += [unseen(level) for level in range(part.level_count, len(part.all_levels))]
            per_level += found
        return self._batches([problem for row in zip_longest(*per_level) for problem in row if problem])

    def _batches(self, problems: list[Problem]) -> list[Batch]:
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
        limit = {"validate": "limit_val_batches", "test": "limit_test_batches"}.get(stage)
        require(not limit or getattr(trainer, limit), f"This command needs trainer.{limit} above 0.")
        for note in self.task.notes:
            rank_zero_info(note)
        if stage == "predict":
            self.evaluation = self._batches(read_questions(self.task, self.questions))
            return
        for part in self.task.parts.values():
            _ = part.splits.lists  # a broken file fails here, before the model loads
        if self.check:
            faults = check_task(self.task)
            require(not faults, "\n".join(["The check of the task failed.", *faults]))
        self.evaluation = []
        if stage == "test" or trainer.limit_val_batches:
            self.evaluation = self.evaluation_batches("test" if stage == "test" else "val")
            require(self.evaluation or stage == "fit", f"{self.task.title} has no unseen problems to evaluate on.")

    def steps_per_epoch(self, trainer: Trainer) -> int:
        return ceil(self.train_size / self.problems_per_step) if self.train_size else trainer.max_steps

    def planned_steps(self, trainer: Trainer) -> float:
        """The length of a run that has not started."""
        steps = trainer.max_steps if trainer.max_steps > 0 else inf
        epochs = trainer.max_epochs or -1
        return min(steps, epochs * self.steps_per_epoch(trainer)) if self.train_size and epochs > 0 else steps

    def sample_problems(self, stage: str) -> list[Problem]:
        """Problems to check a model's context against, before it loads."""
        parts = self.task.parts
        problems = [*batch.problems for batch in self.evaluation]
        for level in self.feed.levels if stage == "fit" else ():
            problems += [parts[level.task].problem(level.number, index) for index in range(8)]
            problems += map(level.problem_of, nlargest(4, level.rows or (), key=lambda row: len(row["question"])))
        return problems

    def train_dataloader(self) -> _Steps:
        return _Steps(self)

    def val_dataloader(self) -> _Batches:
        return _Batches(self.evaluation)

    test_dataloader = predict_dataloader = val_dataloader

    def transfer_batch_to_device(self, batch: Batch, device: Any, dataloader_idx: int) -> Batch:
        return batch

    def state_dict(self) -> dict[str, Any]:
        return self.feed.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer.state.fn == "fit":  # an evaluation may be of any task
            self.feed.load_state_dict(state_dict)


class _Steps:
    """One epoch. It has a length, so Lightning does not read ahead, and each batch is drawn when its step begins."""

    def __init__(self, data: ProblemData) -> None:
        self.data = data

    def __len__(self) -> int:
        return self.data.steps_per_epoch(self.data.trainer)

    def __iter__(self) -> Iterator[Batch]:
        trainer = self.data.trainer
        for _ in range(len(self)):
            yield self.data.feed.draw(trainer.global_step, int(trainer.estimated_stepping_batches))


class _Batches:
    """Lightning would take a plain list for a list of loaders."""

    def __init__(self, batches: list[Batch]) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.batches)
