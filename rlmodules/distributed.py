"""Several ranks: FSDP2 through Lightning. `ddp` is the same code with shards of one rank, so nothing else syncs."""

import atexit
import os
from collections.abc import Mapping
from pathlib import Path
from threading import Event, Thread
from typing import Any

import torch
import torch.distributed as dist
from lightning.fabric.utilities.distributed import _destroy_dist_connection
from lightning.pytorch.strategies import ModelParallelStrategy, Strategy
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from rlmodules import checkpoint_io
from rlmodules.policy.copies import is_quantised
from rlmodules.policy.passes import LogprobPass

STARTER = "RLMODULES_STARTER_PID"  # of the rank that started the others, unless torchrun or SLURM did


def gather[T](items: list[T]) -> list[T]:
    """Every rank's items, rank after rank."""
    if not dist.is_initialized():
        return items
    lists: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(lists, items)
    return [*rank_items for rank_items in lists]


def _end_with(parent: int, finished: Event) -> None:
    """A rank that is killed outright cannot end those that it started, and NCCL would keep them on their GPUs."""
    while not finished.wait(0.5):
        if os.getppid() != parent:
            os._exit(1)


class ShardedStrategy(ModelParallelStrategy):
    """Data parallelism alone, with our checkpoint layout.

    Args:
        replicate: Keep whole weights, gradients and optimiser state on every rank.
    """

    def __init__(self, replicate: bool = False) -> None:
        super().__init__(tensor_parallel_size=1)
        self.replicate, self.finished, self.failed = replicate, Event(), False

    def _configure_launcher(self) -> None:
        super()._configure_launcher()
        if self.launcher:
            os.environ[STARTER] = str(os.getpid())

    def setup_environment(self) -> None:
        self.finished.clear()
        if os.environ.get(STARTER) == str(parent := os.getppid()):
            Thread(target=_end_with, args=(parent, self.finished), daemon=True).start()
        self._data_parallel_size = self.num_nodes * self.num_processes
        super().setup_environment()
        self.mesh = self.device_mesh["data_parallel"]
        if self.replicate:
            names = ("replicate", "shard")
            self.mesh = init_device_mesh(self.root_device.type, (self.world_size, 1), mesh_dim_names=names)

    def teardown(self) -> None:
        if not self.failed:  # or a slow rank would take the first one's end for a kill
            self.barrier()
        self.finished.set()
        super().teardown()

    def on_exception(self, exception: BaseException) -> None:
        """The other ranks may be inside a collective. NCCL would leave them there, and its shutdown would wait."""
        self.failed = True
        atexit.unregister(_destroy_dist_connection)
        atexit.register(self._end_started_ranks)

    def _end_started_ranks(self) -> None:
        started = getattr(self.launcher, "procs", [])
        while started:  # off the list first, or Lightning would answer its death by killing this rank too
            started.pop().kill()

    def shard(self, root: LogprobPass) -> None:
        """One unit per decoder layer, and the rest in the root. A 4-bit base is small, and stays whole on each rank."""
        quantised = {parameter for parameter in root.parameters() if is_quantised(parameter)}
        blocks = root.model._no_split_modules or ()
        layers = [module for module in root.modules() if type(module).__name__ in blocks]
        for unit in *reversed(layers), root:
            fully_shard(unit, mesh=self.mesh, reshard_after_forward=True, ignored_params=quantised)

    # Lightning's own sharded checkpoints need the frozen weights, and do not open in one process.
    # Ours are the plain state dicts, whose tensors happen to be sharded.

    @property
    def lightning_restore_optimizer(self) -> bool:
        return True

    def lightning_module_state_dict(self) -> dict[str, Any]:
        return Strategy.lightning_module_state_dict(self)

    def optimizer_state(self, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        return Strategy.optimizer_state(self, optimizer)

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        Strategy.load_model_state_dict(self, checkpoint, strict)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        Strategy.load_optimizer_state_dict(self, checkpoint)

    def save_checkpoint(self, checkpoint: dict[str, Any], filepath: str | Path, storage_options: Any = None) -> None:
        checkpoint_io.save_sharded(checkpoint, Path(self.broadcast(filepath)))

    def load_checkpoint(self, checkpoint_path: str | Path, weights_only: bool | None = None) -> dict[str, Any]:
        return checkpoint_io.load(Path(checkpoint_path), like=self.lightning_module_state_dict())
