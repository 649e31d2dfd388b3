"""`final/`: the trained model, for stock transformers or peft."""

from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from safetensors import SafetensorError

from rlmodules import files
from rlmodules.errors import RunError
from rlmodules.folder import FINAL
from rlmodules.policy.memory import out_of_memory
from rlmodules.policy.saving import save_merged, save_model, whole_weights


class Export(Callback):
    """Saves the model and its tokenizer when training ends. With LoRA, the model is the adapter.

    Args:
        merge: With LoRA, also save the base and the adapter as one model, in `final/merged/`.
    """

    def __init__(self, merge: bool = False) -> None:
        self.merge = merge

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        """This comes after the last checkpoint, and also when a resumed run has no step left to take."""
        policy, final = pl_module.policy, Path(trainer.default_root_dir, FINAL)
        weights = whole_weights(policy, keep=trainer.is_global_zero)
        if not trainer.is_global_zero:
            return
        try:
            with files.atomic(final) as folder:
                save_model(policy, weights, folder)
            if self.merge and policy.peft:
                with files.atomic(final / "merged") as folder, out_of_memory("merging", "The adapter is saved."):
                    save_merged(policy, final, folder)
        except (OSError, SafetensorError) as error:
            raise RunError(f"Cannot write '{final}': {error}. To try again, run with --ckpt_path last.") from error
