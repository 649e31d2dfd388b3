"""`rollouts/`: every training episode, one file per step and format."""

import re
from functools import partial
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_only

from rlmodules import files, logs
from rlmodules.distributed import gather
from rlmodules.errors import require
from rlmodules.folder import ROLLOUTS
from rlmodules.logs import Format


class RolloutLog(Callback):
    """Logs training episodes.

    Args:
        formats: jsonl has the tokens and log-probs; json and txt are for reading.
        every_n_steps: Log only the steps that this divides.
    """

    def __init__(self, formats: tuple[Format, ...] = ("jsonl", "json", "txt"), every_n_steps: int = 1) -> None:
        require(every_n_steps >= 1, "callbacks.rollouts.every_n_steps must be at least 1.")
        self.formats, self.every_n_steps = formats, every_n_steps

    @rank_zero_only
    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        """Drop what a killed run logged after its checkpoint."""
        self.folder = Path(trainer.default_root_dir, ROLLOUTS)
        for path in self.folder.glob("*step-*"):
            match = re.fullmatch(r"\.?step-(\d+)\.(?:jsonl|json|txt)(?:\.partial)?", path.name)
            if match and int(match[1]) >= trainer.global_step:
                path.unlink()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        """Each rank turns a share of the groups into text, or all would wait for the first to do it alone."""
        step = trainer.global_step - 1
        if step % self.every_n_steps:
            return
        episodes = outputs["episodes"]
        groups = 1 + max((episode.group for episode in episodes), default=0)
        share = [e for e in episodes if e.group * trainer.world_size // groups == trainer.global_rank]
        jsonl = partial(logs.as_jsonl, chat=pl_module.rollout.chat, end_ids=pl_module.policy.end_ids)
        writers: dict[Format, Any] = {"jsonl": jsonl, "json": logs.as_json, "txt": logs.as_txt}
        for form in self.formats:
            parts = gather([writers[form](step, share)] if share else [])
            if trainer.is_global_zero:
                files.write_text(self.folder / f"step-{step:06d}.{form}", logs.joined(form, parts))
