"""From the Trainer flags that a Lightning user writes to the ones that this loop needs."""

import re
from typing import Any

import torch
from lightning import Callback
from lightning.pytorch.accelerators import CPUAccelerator, CUDAAccelerator
from lightning.pytorch.callbacks import Checkpoint, ProgressBar

from rlmodules.checkpoint_io import CheckpointFiles
from rlmodules.distributed import ShardedStrategy
from rlmodules.errors import require
from rlmodules.policy.precision import best_precision


def trainer_arguments(flags: dict[str, Any], slots: list[Callback]) -> dict[str, Any]:
    """`slots` are the callbacks of `--callbacks.NAME`."""
    callbacks = [*slots, *_as_list(flags["callbacks"])]
    switches = {}
    for flag, kind in ("enable_checkpointing", Checkpoint), ("enable_progress_bar", ProgressBar):
        own = [callback for callback in _as_list(flags["callbacks"]) if isinstance(callback, kind)]
        if flags[flag] is False or (own and kind is ProgressBar):
            callbacks = [callback for callback in callbacks if callback in own or not isinstance(callback, kind)]
        switches[flag] = flags[flag] is not False and any(isinstance(callback, kind) for callback in callbacks)
    # The module clips and the data module accumulates: the Trainer refuses to under manual optimisation.
    handed_over = {"accumulate_grad_batches": 1, "gradient_clip_val": None, "gradient_clip_algorithm": None}
    arguments = flags | handed_over | switches | _hardware(flags) | {"callbacks": callbacks}
    require(
        flags["val_check_interval"] != 0, "trainer.val_check_interval is 0. For no validation, set limit_val_batches 0."
    )
    if type(flags["val_check_interval"]) is int:  # counts steps across epochs, and may exceed a short run
        arguments["check_val_every_n_epoch"] = None
    return arguments


def _hardware(flags: dict[str, Any]) -> dict[str, Any]:
    accelerator, strategy, devices = flags["accelerator"], flags["strategy"], flags["devices"]
    if accelerator == "auto":
        accelerator = "cuda" if torch.cuda.is_available() else "cpu"
    require(accelerator in ("cpu", "cuda", "gpu"), "trainer.accelerator must be auto, cpu or cuda.")
    require(
        accelerator == "cpu" or torch.cuda.is_available(), "trainer.accelerator asks for a GPU, but torch sees none."
    )
    require(strategy in ("auto", "fsdp", "ddp"), "trainer.strategy must be auto, fsdp or ddp.")
    kind: Any = CPUAccelerator if accelerator == "cpu" else CUDAAccelerator
    if devices in ("auto", -1):
        devices = kind.auto_device_count()
    require(
        accelerator != "cpu" or re.fullmatch("[1-9][0-9]*", str(devices)),
        "On a CPU, trainer.devices is a count from 1.",
    )
    ranks = len(kind.get_parallel_devices(kind.parse_devices(devices))) * flags["num_nodes"]
    return {
        "accelerator": accelerator,
        "devices": devices,
        "precision": flags["precision"] or best_precision(accelerator),
        "strategy": ShardedStrategy(replicate=strategy == "ddp") if ranks > 1 else "auto",
        "plugins": _as_list(flags["plugins"]) + ([] if ranks > 1 else [CheckpointFiles()]),
    }


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
