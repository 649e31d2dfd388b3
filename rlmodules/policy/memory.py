"""What the process keeps of its memory, and what it says when that runs out."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from rlmodules.errors import RunError

# oneDNN and torch each keep the kernels of 1,024 matmul shapes, at about 1 MB a shape. Ours change with every pack,
# so a run's memory would grow by a gigabyte over its first 200 steps. One pass needs up to 100.
for _cache in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
    os.environ.setdefault(_cache, "128")


def keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the system, and a pass on the CPU then faults every page in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


@contextmanager
def out_of_memory(phase: str, advice: str) -> Iterator[None]:
    """Turn running out of memory into an error that says what to change."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "DefaultCPUAllocator" in str(error):
            raise RunError(f"Out of memory while {phase}. {advice}") from error
        raise
