"""`report.html`, kept fresh while a run trains."""

from pathlib import Path
from time import monotonic
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_only, rank_zero_warn

from rlmodules.errors import require
from rlmodules.report import write_report

TIME_SHARE = 0.005


class Report(Callback):
    """Writes the report from the run's metrics.csv and rollouts/, when training ends and now and then before.

    Args:
        every_n_seconds: The least time between two pages. It grows so that they take at most 0.5% of the run's time.
            Null writes only the last page.
    """

    def __init__(self, every_n_seconds: float | None = 60) -> None:
        require((every_n_seconds or 0) >= 0, "callbacks.report.every_n_seconds must not be negative.")
        self.interval = float("inf") if every_n_seconds is None else every_n_seconds

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.due = monotonic() + self.interval

    @rank_zero_only
    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        """By now every callback has written the previous step, whatever their order."""
        if (start := monotonic()) >= self.due:
            self._write(trainer)
            self.due = monotonic() + max(self.interval, (monotonic() - start) / TIME_SHARE)

    @rank_zero_only
    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._write(trainer, finished=True)

    def _write(self, trainer: Trainer, finished: bool = False) -> None:
        try:
            write_report([Path(trainer.default_root_dir)], finished=finished)
        except Exception as error:  # no page is worth a run
            rank_zero_warn(f"The report was not written: {error}")
