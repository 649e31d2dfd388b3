"""The progress display: a bar on a terminal, and a line per step or batch in a log file."""

import sys
from collections import deque
from datetime import timedelta
from statistics import fmean
from time import monotonic
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm


class Progress(ProgressBar):
    """Shows reward, accuracy, the mix of levels and the time left. Outside `fit`, it counts batches.

    Args:
        window: The figures are means over this many steps.
    """

    def __init__(self, window: int = 10) -> None:
        super().__init__()
        self.recent: deque[dict[str, float]] = deque(maxlen=max(window, 1))
        self.is_enabled = True
        self.bar: Any = None

    def enable(self) -> None:
        self.is_enabled = True

    def disable(self) -> None:
        self.is_enabled = False

    def print(self, *args: Any, **kwargs: Any) -> None:
        if self.is_enabled:
            tqdm.write(" ".join(map(str, args)))
            sys.stdout.flush()

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._start("step", trainer.global_step, trainer.estimated_stepping_batches)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.recent.append(outputs["metrics"])
        mix = "/".join(f"{100 * self._mean(name):.0f}" for name in outputs["metrics"] if name.startswith("train/share"))
        figures = f"reward {self._mean('train/reward'):.2f}  accuracy {self._mean('train/accuracy'):.0%}  levels {mix}"
        failures = self._mean("train/verifier_failures")
        self._show(trainer.global_step, f"  {figures}", f"  verifier failures {failures:.1%}" if failures else "")

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self._start("batch", 0, trainer.num_val_batches[0])

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._start("batch", 0, trainer.num_test_batches[0])

    def on_predict_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._start("batch", 0, trainer.num_predict_batches[0])

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if trainer.state.fn != "fit":
            self._show(batch_idx + 1)

    on_validation_batch_end = on_predict_batch_end = on_test_batch_end

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn == "fit":
            accuracies = {k: v for k, v in pl_module.evaluation.items() if k.startswith("val/accuracy")}
            parts = [f"{name.rpartition('/')[2].replace('_', ' ')} {value:.1%}" for name, value in accuracies.items()]
            self.print(f"validation after {trainer.global_step} steps: {', '.join(parts)}")
        else:
            self.on_train_end(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    on_test_end = on_predict_end = on_train_end

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)

    def _start(self, unit: str, first: int, total: float) -> None:
        self.started, self.unit, self.first, self.total = monotonic(), unit, first, int(total)
        if self.is_enabled and sys.stdout.isatty():
            self.bar = tqdm(total=self.total, initial=first, file=sys.stdout, bar_format="{bar:12} {desc}")

    def _show(self, done: int, figures: str = "", warning: str = "") -> None:
        left = (monotonic() - self.started) / (done - self.first) * (self.total - done)
        line = f"{self.unit} {done}/{self.total}{figures}  {timedelta(seconds=round(left))} left{warning}"
        if self.bar is None:
            self.print(line)
        else:
            self.bar.n = done
            self.bar.set_description_str(line)

    def _mean(self, name: str) -> float:
        return fmean([metrics[name] for metrics in self.recent if name in metrics] or [float("nan")])
