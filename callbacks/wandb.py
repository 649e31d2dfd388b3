"""Weights & Biases. Lightning's WandbLogger knows no run folder, and counts steps otherwise than metrics.csv."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from secrets import token_hex
from typing import Any, Literal

from lightning import Callback, Trainer
lazy import wandb

from rlmodules import files, logs
from rlmodules.episodes import Episode
from rlmodules.errors import ConfigError, require
from rlmodules.run_keeper import RunKeeper

RUN_ID = Path("wandb", "id")
OFFLINE = "To log without an account or a network, set WANDB_MODE=offline."
COLUMNS = ["step", "task", "level", "group", "attempt", "player", "question", "answer", "turns"]
COLUMNS += ["correct", "reward", "advantage"]


class Wandb(Callback):
    """Sends a run's config, its metrics and a table of its rollouts to Weights & Biases.

    Args:
        project: Null is WANDB_PROJECT, or else rlmodules.
        mode: Null is WANDB_MODE, or else online. Offline needs no account, and `wandb sync` uploads later.
        options: More arguments for `wandb.init`, such as entity, name, group and tags.
        table_every_n_steps: Log the table at the steps that this divides.
        table_groups: The groups in a table. 0 logs no table, so no text of a problem or an episode is sent.
    """

    def __init__(
        self,
        project: str | None = None,
        mode: Literal["online", "offline", "disabled"] | None = None,
        options: dict[str, Any] | None = None,
        table_every_n_steps: int = 10,
        table_groups: int = 4,
    ) -> None:
        require(table_every_n_steps >= 1, "Wandb's table_every_n_steps must be at least 1.")
        require(table_groups >= 0, "Wandb's table_groups must not be negative.")
        require(not {"id", "dir", "mode"} & set(options or {}), "Wandb's options cannot set id, dir or mode.")
        settings = (options or {}).get("settings")
        require(
            not (isinstance(settings, dict) and "api_key" in settings),
            "Wandb's options are saved and uploaded with the config. Put the key in WANDB_API_KEY instead.",
        )
        self.project, self.mode, self.options = project, mode, options or {}
        self.table_every_n_steps, self.table_groups = table_every_n_steps, table_groups
        self.run: Any = None
        self.environment = ExitStack()

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        """Only a command that writes a run folder logs. A saved config and the overlay together name this twice."""
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        is_last = self is [callback for callback in callbacks if isinstance(callback, Wandb)][-1]
        self.keeper = next((callback for callback in callbacks if isinstance(callback, RunKeeper) and is_last), None)
        self._on_rank_zero(trainer, self._connect)

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        """Not before the model has loaded, so that a mistake in the config leaves no empty run behind."""
        self._on_rank_zero(trainer, self._start)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.run:
            step = trainer.global_step - 1
            with_table = self.table_groups and step % self.table_every_n_steps == 0
            table = {"rollouts": self._table(step, outputs["episodes"])} if with_table else {}
            self.run.log({"step": step, **outputs["metrics"], **table})

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.run:
            self.run.log({"step": trainer.global_step, **pl_module.evaluation})

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self._finish(exit_code=1)

    def teardown(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self._finish(exit_code=0)

    def _on_rank_zero(self, trainer: Trainer, action: Callable[[RunKeeper], None]) -> None:
        """If it fails, every rank stops."""
        if not self.keeper:
            return
        failure = None
        if trainer.is_global_zero:
            try:
                action(self.keeper)
            except Exception as error:  # wandb has many types for a wrong key, option or address
                failure = f"Weights & Biases cannot start: {str(error).rstrip('.')}. {OFFLINE}"
        if failure := trainer.strategy.broadcast(failure):
            raise ConfigError(failure)

    def _connect(self, keeper: RunKeeper) -> None:
        if "WANDB_DATA_DIR" not in os.environ:  # where tables wait for their upload: by default in the home folder
            os.environ["WANDB_DATA_DIR"] = str(keeper.run.folder.absolute() / RUN_ID.parent)
            self.environment.callback(os.environ.pop, "WANDB_DATA_DIR")
        if wandb.setup(wandb.Settings(mode=self.mode) if self.mode else None).settings.mode in (
            "online",
            "run",
            "shared",
        ):
            require(wandb.login(prompt=False), "you are not logged in. Run `wandb login`, or set WANDB_API_KEY")

    def _start(self, keeper: RunKeeper) -> None:
        folder = keeper.run.folder.absolute()
        if keeper.run.is_new or not (folder / RUN_ID).exists():
            files.write_text(folder / RUN_ID, token_hex(8))
        defaults: dict[str, Any] = {
            "project": self.project or os.environ.get("WANDB_PROJECT", "rlmodules"),
            "name": os.environ.get("WANDB_NAME", folder.name),
            "resume": "allow",
        }
        self.run = wandb.init(id=(folder / RUN_ID).read_text(), dir=folder, mode=self.mode, **defaults | self.options)
        self.run.config.update(keeper.config, allow_val_change=True)
        # wandb's own step cannot go back, as a run does when it resumes from a checkpoint.
        self.run.define_metric("*", step_metric="step")

    def _table(self, step: int, episodes: list[Episode]) -> Any:
        groups = sorted({episode.group for episode in episodes})
        shown = {groups[place * len(groups) // self.table_groups] for place in range(self.table_groups)}
        rows = []
        for episode in (episode for episode in episodes if episode.group in shown):
            problem, score = episode.problem, episode.score
            turns = logs.as_text([message for message in logs.numbered(episode) if message["turn"]])
            place = step, problem.task, problem.level, episode.group, episode.attempt, episode.player
            texts = (logs.printable(str(text or "")) for text in (problem.question, problem.answer, turns))
            rows.append([*place, *texts, score.correct, score.reward, episode.advantage])
        return wandb.Table(columns=[*COLUMNS], data=rows)

    def _finish(self, exit_code: int) -> None:
        with self.environment:
            if self.run:
                self.run.finish(exit_code=exit_code)
                self.run = None
