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
        self.size = self.last_row_at = 0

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
        self._add(trainer.global_step - 1, outputs["metrics"])

    @rank_zero_only
    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.sanity_checking:  # before the file is begun
            self._merge(trainer.global_step, pl_module.evaluation)
        else:
            self._add(trainer.global_step, pl_module.evaluation)

    def _add(self, step: int, metrics: dict[str, Any]) -> None:
        """Only a new column or an outside change rewrites the file. A row that gains cells is written over itself."""
        is_new = self._merge(step, metrics)
        untouched = self.path.exists() and self.path.stat().st_size == self.size
        if untouched and self.rows[-1].keys() <= set(self.columns):
            self._write_last_row(self.path, self.size if is_new else self.last_row_at)
        else:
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
        with files.atomic(self.path) as target:
            with target.open("w", newline="", encoding="utf-8") as file:
                writer = csv.DictWriter(file, self.columns)
                writer.writeheader()
                writer.writerows(self.rows[:-1])
            self._write_last_row(target, target.stat().st_size)

    def _write_last_row(self, path: Path, offset: int) -> None:
        self.last_row_at = offset
        with path.open("r+", newline="", encoding="utf-8") as file:
            file.seek(offset)
            csv.DictWriter(file, self.columns).writerows(self.rows[-1:])
            self.size = file.truncate()
