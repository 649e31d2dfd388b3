"""The callback that holds a run's folder while it trains."""

import fcntl
import signal
from pathlib import Path
from typing import Any, TextIO

import yaml
from lightning import Callback, LightningModule, Trainer

from rlmodules import files
from rlmodules.errors import ConfigError, require
from rlmodules.folder import CONFIG, FINISHED, LOCK, WORKDIR
from rlmodules.run_names import Config
from rlmodules.runs import Run

STOP_SIGNALS = signal.SIGTERM, signal.SIGUSR1


class RunKeeper(Callback):
    """Records a run's config and its end. It comes after the callbacks that write the run's files."""

    def __init__(self, run: Run, config: Config) -> None:
        self.run, self.config = run, config
        self.lock: TextIO | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """A new run gets its folder only once the model has loaded."""
        if trainer.is_global_zero and not self.run.is_new:
            self._lock()

    def _lock(self) -> None:
        """A second copy of a command with `--ckpt_path last` would cut back this run's logs and checkpoints."""
        if self.lock is None:
            self.run.folder.mkdir(parents=True, exist_ok=True)
            self.lock = (self.run.folder / LOCK).open("a")
            try:
                fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise ConfigError(f"Another process is training in '{self.run.folder}'.") from error
            except OSError:  # some clusters' file systems have no locks
                return

    def teardown(self, *args: Any, **kwargs: Any) -> None:
        if self.lock:
            self.lock.close()

    on_exception = teardown

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            self._lock()
            path = self.run.folder / CONFIG
            require(not (self.run.is_new and path.exists()), f"Another run has just started in '{self.run.folder}'.")
            files.remove(self.run.folder / FINISHED)
            files.write_text(path, yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True))
            files.write_text(self.run.folder / WORKDIR, str(Path.cwd()))
        for logger in trainer.loggers:
            logger.log_hyperparams(self.config)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Lightning's handlers can hang ranks. These end the process, unless a later callback sets its own."""
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    on_sanity_check_start = on_train_start

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            files.write_text(self.run.folder / FINISHED, str(trainer.global_step))

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["config"] = self.config
