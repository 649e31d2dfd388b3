"""`checkpoints/`: when to save, what to keep, and stopping cleanly on a signal.

Lightning's ModelCheckpoint saves before validation, never by time under manual optimisation, and not on SIGTERM.
"""

import os
import signal
from pathlib import Path
from time import monotonic
from typing import Any, Literal

from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.utilities import rank_zero_info

from rlmodules import files
from rlmodules.distributed import gather
from rlmodules.errors import require, unknown
from rlmodules.folder import CHECKPOINTS
from rlmodules.run_keeper import STOP_SIGNALS


class Checkpoints(Checkpoint):
    """Saves `step-N.ckpt` after N steps. `last.ckpt` and `best.ckpt` are links.

    Args:
        every_n_steps: Null is never.
        every_n_minutes: Since the last save. Null is never.
        at_end: Save when the run finishes.
        keep_last: How many to keep, besides the best. Null keeps all.
        monitor: Also keep the best by this metric, such as val/accuracy.
        mode: Whether the best is the highest or the lowest.
    """

    def __init__(
        self,
        every_n_steps: int | None = None,
        every_n_minutes: float | None = 15.0,
        at_end: bool = True,
        keep_last: int | None = 1,
        monitor: str | None = None,
        mode: Literal["max", "min"] = "max",
    ) -> None:
        options = {"every_n_steps": every_n_steps, "every_n_minutes": every_n_minutes, "keep_last": keep_last}
        for name, value in options.items():
            require(value is None or value > 0, f"callbacks.checkpoints.{name} must be above 0, or null.")
        self.every_n_steps, self.every_n_minutes, self.at_end = every_n_steps, every_n_minutes, at_end
        self.keep_last, self.monitor, self.sign = keep_last, monitor, 1 if mode == "max" else -1
        self.best: dict[str, Any] = {}
        self.signal = 0
        self.due = False

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict["best"] if state_dict["best"].get("monitor") == self.monitor else {}

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        unmeasured = (self.monitor or "").startswith("val/") and not trainer.limit_val_batches
        require(not unmeasured, f"callbacks.checkpoints.monitor is {self.monitor}, but validation is off.")

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.folder, self.saved_at = Path(trainer.default_root_dir, CHECKPOINTS), monotonic()
        for number in *STOP_SIGNALS, signal.SIGINT:
            signal.signal(number, self._stop_after_this_step)
        if self.best and not gather([self._path(self.best["step"]).exists()])[0]:
            self.best = {}  # it stayed in the run that this one branched from
        if trainer.is_global_zero and self._path(trainer.global_step).exists():
            self._tidy(trainer.global_step)

    def _stop_after_this_step(self, number: int, frame: Any) -> None:
        self.signal = number
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)
            os.write(2, b"\nSaving at the end of this step. Ctrl-C again stops at once.\n")  # print is not reentrant

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        names = outputs["metrics"].keys() | pl_module.evaluation.keys()
        # A level's metrics may be yet to come, and so may those of a first validation.
        pending = self.monitor and ("/level_" in self.monitor or self.monitor.startswith("val/"))
        if self.monitor and not pending and not self.best and self.monitor not in names:
            raise unknown("metric to monitor", self.monitor, names)
        by_steps = self.every_n_steps and trainer.global_step % self.every_n_steps == 0
        by_time = self.every_n_minutes and monotonic() - self.saved_at >= 60 * self.every_n_minutes
        self.due = any(gather([by_steps or by_time])) | self._is_best(trainer, outputs["metrics"])
        # A resumed run does not repeat a validation, so a checkpoint waits for the one that follows its step.
        no_fetcher: Any = None
        self._save_if_due(trainer, wait=trainer.fit_loop.epoch_loop._should_check_val_fx(no_fetcher))

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.monitor and self.monitor.startswith("val/") and self.monitor not in pl_module.evaluation:
            raise unknown("metric to monitor", self.monitor, pl_module.evaluation)
        if not trainer.sanity_checking:
            self.due |= self._is_best(trainer, pl_module.evaluation)
            self._save_if_due(trainer, wait=False)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.at_end or self.due:
            self._save(trainer)

    def teardown(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if signal.getsignal(signal.SIGINT) == self._stop_after_this_step:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _is_best(self, trainer: Trainer, metrics: dict[str, float]) -> bool:
        value = gather([metrics.get(self.monitor or "")])[0]
        if value is None or (self.best and self.sign * value <= self.sign * self.best["value"]):
            return False
        self.best = {"monitor": self.monitor, "value": value, "step": trainer.global_step}
        return True

    def _save_if_due(self, trainer: Trainer, wait: bool) -> None:
        if trainer.global_step >= trainer.estimated_stepping_batches:
            return  # `on_train_end` saves
        stop = max(gather([self.signal]))
        if stop or (self.due and not wait):
            self._save(trainer)
        if stop:
            name = signal.Signals(stop).name
            rank_zero_info(f"Stopped by {name} after {trainer.global_step} steps. Resume with --ckpt_path last.")
            raise SystemExit(128 + stop)

    def _save(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self._path(trainer.global_step), weights_only=False)
        if trainer.is_global_zero:
            self._tidy(trainer.global_step)
        trainer.strategy.barrier()
        self.due, self.saved_at = False, monotonic()

    def _path(self, step: int) -> Path:
        return self.folder / f"step-{step:06d}.ckpt"

    def _tidy(self, step: int) -> None:
        """Point the links at whole checkpoints first, and only then delete."""
        links = {"last": self._path(step)} | ({"best": self._path(self.best["step"])} if self.best else {})
        for name, path in links.items():
            with files.atomic(self.folder / f"{name}.ckpt") as link:
                link.symlink_to(path.name)
        earlier = sorted(path for path in self.folder.glob("step-*.ckpt") if path <= self._path(step))
        best = (self.folder / "best.ckpt").resolve()
        for path in [*(earlier[: -self.keep_last] if self.keep_last else ()), *self.folder.glob(".step-*")]:
            if path.resolve() != best:
                files.remove(path)
