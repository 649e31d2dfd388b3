"""Precision by hardware. Trained weights always stay in fp32: bf16 would round a small update away."""

import torch

from rlmodules.errors import require

COMPUTE_DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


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


def matmul_dtype(x: torch.Tensor) -> torch.dtype:
    """What a matmul of `x` would compute in, here."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
