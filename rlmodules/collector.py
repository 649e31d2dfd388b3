"""The callback that keeps Python's garbage collector out of a step's time, in a process that trains one run."""

import atexit
import gc
from typing import Any

from lightning import Callback


class FreezeAfterFirstStep(Callback):
    """What outlives the first step stays, such as a GPU's compiled kernels. Searching it took 5% of each GPU step."""

    frozen = False

    def setup(self, *args: Any, **kwargs: Any) -> None:
        """What is frozen at exit is never finalised, so a file that a user's callback left open would stay empty."""
        atexit.register(gc.unfreeze)

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        if not self.frozen:
            self.frozen = True
            gc.collect()
            gc.freeze()
