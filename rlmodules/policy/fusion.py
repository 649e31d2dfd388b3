"""Where the GPU kernels run, and the functions that torch compiles into such kernels."""

from collections.abc import Callable
from functools import cache, wraps
from importlib.util import find_spec
from typing import Any, cast

import torch
from torch import Tensor

MAX_VARIANTS = 64  # further ones run uncompiled. LoRA with checkpointing on several ranks needs over torch's eight


@cache
def has_kernels(device: torch.device) -> bool:
    """FlashAttention and Triton need an NVIDIA GPU from Ampere on. Any other device takes torch's plain operations."""
    nvidia = device.type == "cuda" and torch.version.cuda is not None
    return nvidia and torch.cuda.get_device_capability(device) >= (8, 0) and find_spec("triton") is not None


def fused[F: Callable[..., Any]](function: F) -> F:
    """Compiles a function of tensors where there are kernels. Each but a weight has its tokens in dimension 0."""
    # Mixed-order reductions compile anew for each range of token counts.
    settings: dict[str, Any] = {"options": {"triton.mix_order_reduction": False}, "recompile_limit": MAX_VARIANTS}
    compiled = cache(lambda: torch.compile(function, **settings))

    @wraps(function)
    def call(*args: Any) -> Any:
        if torch.compiler.is_compiling() or not has_kernels(args[0].device):
            return function(*args)
        for x in args:
            if type(x) is Tensor:
                torch._dynamo.maybe_mark_dynamic(x, 0)
        return compiled()(*args)

    return cast(F, call)
