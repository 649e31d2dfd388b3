"""`metrics.csv`. Lightning's CSVLogger would delete the file when a run resumes."""

import csv
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_only

from rlmodules import files
from rlmodules.folder import METRICS


class MetricsFile(Callback):
    """One row per step. A row's `val/` columns are of the weights that sample that step, so row 0 has the untrained
    model's, and the trained model's stand alone in a last row."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.columns = ["step"]

    @rank_zero_only
    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        """Drop what a killed run logged after its checkpoint."""
        self.path, step = Path(trainer.default_root_dir, METRICS), trainer.global_step
        if step and self.path.exists():
            with self.path.open(newline="", encoding="utf-8") as file:
                whole_lines = [line for line in file if line.endswith("\n")]
            rows = [{name: cell for name, cell in row.items() if cell} for row in csv.DictReader(whole_lines)]
            self.rows = [row for row in rows if int(row["step"]) < step]
            for row in (row for row in rows if int(row["step"]) == step):
                self._merge(step, {name: cell for name, cell in row.items() if name.startswith("val/")})
        self._rewrite()

    @rank_zero_only
    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        is_new = self._merge(trainer.global_step - 1, outputs["metrics"])
        if is_new and self.rows[-1].keys() <= set(self.columns):
            with self.path.open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, self.columns).writerow(self.rows[-1])
        else:
            self._rewrite()

    @rank_zero_only
    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._merge(trainer.global_step, pl_module.evaluation)
        if not trainer.sanity_checking:
            self._rewrite()

    def _merge(self, step: int, metrics: dict[str, Any]) -> bool:
        """True if the step had no row yet."""
        is_new = not self.rows or self.rows[-1]["step"] != step
        if is_new:
            self.rows.append({"step": step})
        self.rows[-1] |= metrics
        return is_new

    def _rewrite(self) -> None:
        self.columns = ["step", *sorted({*row for row in self.rows} - {"step"})]
        with files.atomic(self.path) as target, target.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, self.columns)
            writer.writeheader()
            writer.writerows(self.rows)
