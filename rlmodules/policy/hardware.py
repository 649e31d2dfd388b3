"""Precision by hardware. Trained weights always stay in fp32: bf16 would round a small update away."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rlmodules.errors import RunError, require

COMPUTE_DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}

# oneDNN and torch each keep the kernels of 1,024 matmul shapes, at about 1 MB a shape. Ours change with every pack,
# so a run's memory would grow by a gigabyte over its first 200 steps. One pass needs far fewer.
for _cache in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
    os.environ.setdefault(_cache, "96")


def keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the system, and a pass on the CPU then faults every page in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, -1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def best_precision(accelerator: str) -> str:
    """bf16 where the hardware has instructions for it. Emulated, it is several times slower than fp32."""
    if accelerator == "cpu":
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    else:
        native = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16-mixed" if native else "32-true"


def compute_dtype(precision: str) -> torch.dtype:
    require(
        precision in COMPUTE_DTYPES,
        f"trainer.precision {precision} is not supported, because trained weights stay in fp32. "
        f"Choose from: {', '.join(COMPUTE_DTYPES)}.",
    )
    return COMPUTE_DTYPES[precision]


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    # A cached cast from a no-grad pass would cut a weight off from its gradient in the next pass.
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False)


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A list or an array as a tensor, without waiting for the work that a GPU has queued."""
    tensor = torch.as_tensor(values, dtype=dtype)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def download(*tensors: Tensor) -> Callable[[], list[Any]]:
    """Start reading tensors as lists. The function returned waits for them, and not for work queued since."""
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    copied = torch.cuda.current_stream().record_event() if tensors[0].is_cuda else None

    def wait() -> list[Any]:
        if copied is not None:
            copied.synchronize()
        return [copy.tolist() for copy in copies]

    return wait


@contextmanager
def out_of_memory(phase: str, advice: str) -> Iterator[None]:
    """Turn running out of memory into an error that says what to change."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "DefaultCPUAllocator" in str(error):
            raise RunError(f"Out of memory while {phase}. {advice}") from error
        raise
