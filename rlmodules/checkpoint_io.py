"""Checkpoints on disk. One process writes a file, several write a folder of shards, and either opens both."""

import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor

from rlmodules import files
from rlmodules.errors import ConfigError, RunError, require

FORMAT_VERSION = 1
HEADER = "meta.pt"  # in a folder: the checkpoint, with each sharded tensor on the meta device


class CheckpointFiles(TorchCheckpointIO):
    """For one process."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        with _writing(Path(path)), files.atomic(Path(path)) as target:
            _save(checkpoint, target)

    def load_checkpoint(self, path: str | Path, map_location: Any = None, weights_only: Any = None) -> dict[str, Any]:
        return load(Path(path))


def save_sharded(checkpoint: dict[str, Any], path: Path) -> None:
    """All ranks call this, and must see the same file system."""
    target, first = files.partial(path), dist.get_rank() == 0
    shards: dict[str, Tensor] = {}
    checkpoint["optimizer_states"] = [  # an optimiser's state dict holds its live inner dicts
        state | {"state": {index: dict(entry) for index, entry in state["state"].items()}}
        for state in checkpoint.get("optimizer_states", ())
    ]
    for name, _, holder, key in _tensors(checkpoint):
        if isinstance(tensor := holder[key], DTensor):
            shards[name], holder[key] = tensor, torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
    if first:
        files.remove(target)
    dist.barrier()
    with _writing(path):
        dcp.save(shards, checkpoint_id=target)
        if first:
            _save(checkpoint, target / HEADER)
            files.publish(path)
    dist.barrier()


def header(path: Path) -> dict[str, Any]:
    """A checkpoint without reading its tensors."""
    require(path.exists(), f"Checkpoint '{path}' does not exist.")
    try:
        checkpoint = torch.load(path / HEADER if path.is_dir() else path, "cpu", weights_only=True, mmap=True)
        version = checkpoint["format_version"]
    except (OSError, RuntimeError, KeyError, TypeError, pickle.UnpicklingError) as error:
        raise ConfigError(
            f"'{path}' is not a whole rlmodules checkpoint. To start from a model's folder, pass it as --model.name."
        ) from error
    require(version <= FORMAT_VERSION, f"Checkpoint '{path}' has format {version}. Upgrade rlmodules to open it.")
    return checkpoint


def load(path: Path, like: dict[str, Tensor] | None = None) -> dict[str, Any]:
    """Tensors that belong to a weight in `like` come sharded as that weight is. A rank reads only its shards."""
    checkpoint = header(path)
    missing: dict[str, Tensor] = {}
    for name, weight_name, holder, key in _tensors(checkpoint):
        tensor, weight = holder[key], (like or {}).get(weight_name)
        if not isinstance(weight, DTensor) or weight.shape != tensor.shape:
            holder[key] = torch.empty_like(tensor, device="cpu") if tensor.is_meta else tensor.clone()
        elif tensor.is_meta:
            holder[key] = torch.empty_like(weight, dtype=tensor.dtype)
        else:
            holder[key] = distribute_tensor(tensor, weight.device_mesh, weight.placements, src_data_rank=None).clone()
        if tensor.is_meta:
            missing[name] = holder[key]
    if missing:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # that there is only one process
            dcp.load(missing, checkpoint_id=path)
    return checkpoint


def _tensors(checkpoint: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Tensor], str]]:
    """Per tensor of the weights and the optimiser: a unique name, its weight's name, and the dict and key it is at."""
    weights = checkpoint["state_dict"]
    names = list(weights)  # in the optimiser's order
    for name in names:
        yield name, name, weights, name
    for optimizer in checkpoint.get("optimizer_states", ()):
        for index, state in optimizer["state"].items():
            for key in [key for key in state if isinstance(state[key], Tensor)]:
                yield f"{names[index]}/{key}", names[index], state, key


def _save(checkpoint: dict[str, Any], path: Path) -> None:
    with path.open("wb") as file:
        torch.save(checkpoint, file)
    files.flush(path)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, dcp.CheckpointException) as error:
        if not dist.is_initialized() or dist.get_rank() == 0:
            files.remove(files.partial(path))
        cause: Any = next(iter(error.failures.values()))[0] if isinstance(error, dcp.CheckpointException) else error
        while cause and not isinstance(cause, OSError):  # torch hides it behind errors of its own
            cause = cause.__context__
        raise RunError(
            f"Cannot write checkpoint '{path}': {cause or 'the write failed'}. Is the disk full? "
            "Earlier checkpoints are whole, and --ckpt_path last resumes from the newest."
        ) from error
