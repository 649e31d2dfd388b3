"""The callback that lets SIGTERM end `validate`, `test` and `predict` between two batches, on all ranks."""

import signal
from typing import Any

from lightning import Callback, LightningModule, Trainer

from rlmodules.distributed import gather


class Termination(Callback):
    """Lightning's own handler hangs ranks, and its prediction loop ignores the signal."""

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.terminated = trainer.received_sigterm
        signal.signal(signal.SIGTERM, lambda *args: setattr(self, "terminated", True))

    def on_test_batch_start(self, *args: Any, **kwargs: Any) -> None:
        if any(gather([self.terminated])):
            raise SystemExit(128 + signal.SIGTERM)

    on_validation_start = on_predict_start = on_test_start
    on_validation_batch_start = on_predict_batch_start = on_test_batch_start
