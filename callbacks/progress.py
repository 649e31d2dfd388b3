"""The progress display: a bar on a terminal, and a line per step in a log file."""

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
    """Shows reward, accuracy, the mix of levels and the time left.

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
        self.started, self.first_step = monotonic(), trainer.global_step
        self.steps = int(trainer.estimated_stepping_batches)
        if self.is_enabled and sys.stdout.isatty():
            self.bar = tqdm(total=self.steps, initial=self.first_step, file=sys.stdout, bar_format="{bar:12} {desc}")

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.recent.append(outputs["metrics"])
        step = trainer.global_step
        left = (monotonic() - self.started) / (step - self.first_step) * (self.steps - step)
        mix = "/".join(f"{100 * self._mean(name):.0f}" for name in outputs["metrics"] if name.startswith("train/share"))
        line = (
            f"step {step}/{self.steps}  reward {self._mean('train/reward'):.2f}  "
            f"accuracy {self._mean('train/accuracy'):.0%}  levels {mix}  {timedelta(seconds=round(left))} left"
        )
        if failures := self._mean("train/verifier_failures"):
            line += f"  verifier failures {failures:.1%}"
        if self.bar is None:
            self.print(line)
        else:
            self.bar.n = step
            self.bar.set_description_str(line)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn == "fit":
            accuracies = {k: v for k, v in pl_module.evaluation.items() if k.startswith("val/accuracy")}
            parts = [f"{name.rpartition('/')[2].replace('_', ' ')} {value:.1%}" for name, value in accuracies.items()]
            self.print(f"validation after {trainer.global_step} steps: {', '.join(parts)}")

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)

    def _mean(self, name: str) -> float:
        return fmean([metrics[name] for metrics in self.recent if name in metrics] or [float("nan")])
