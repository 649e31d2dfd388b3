"""`final/`: the trained model, for stock transformers or peft."""

from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from rlmodules import files
from rlmodules.policy.saving import save_merged, save_model, whole_weights
from rlmodules.runs import FINAL


class Export(Callback):
    """Saves the model and its tokenizer when training ends. With LoRA, the model is the adapter.

    Args:
        merge: With LoRA, also save the base and the adapter as one model, in `final/merged/`.
    """

    def __init__(self, merge: bool = False) -> None:
        self.merge = merge

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        policy = pl_module.policy
        weights = whole_weights(policy, keep=trainer.is_global_zero)
        if trainer.is_global_zero:
            with files.atomic(Path(trainer.default_root_dir, FINAL)) as folder:
                save_model(policy, weights, folder)
                if self.merge and policy.peft:
                    save_merged(policy, folder, folder / "merged")
        trainer.strategy.barrier()
