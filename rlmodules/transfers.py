"""Small values to and from a GPU, without stalling it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def upload(values: Any, device: torch.device | str, dtype: torch.dtype | None = None) -> Tensor:
    """A list or an array as a tensor, without waiting for the work that a GPU has queued."""
    tensor = torch.as_tensor(values, dtype=dtype)
    return tensor.pin_memory().to(device, non_blocking=True) if torch.device(device).type == "cuda" else tensor


def download(*tensors: Tensor) -> Callable[[], list[Any]]:
    """Start reading tensors as lists. The function returned waits for them, and not for work queued since."""
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    copied = torch.cuda.current_stream().record_event() if tensors[0].is_cuda else None

    def wait() -> list[Any]:
        if copied is not None:
            copied.synchronize()
        return [copy.tolist() for copy in copies]

    return wait
