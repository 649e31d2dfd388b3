"""A sampling copy's linear layers, joined where they can be: a call's overhead rivals a small matmul."""

import platform
from typing import Any

import torch
from torch import Tensor, nn

from rlmodules.policy.adapters import active_factors, reads_linear_weights
from rlmodules.policy.layers import has_lean_layers, shared_inputs


def can_pack(model: Any, dtype: torch.dtype) -> bool:
    """Packing copies a frozen base, so a GPU must have room to spare for that."""
    if model.device.type == "cuda":
        return 4 * model.get_memory_footprint() < torch.cuda.get_device_properties(model.device).total_memory
    x86 = platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
    return x86 and (
        dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


def pack_linear_layers(model: Any, dtype: torch.dtype) -> None:
    """In lean layers, those that read the same input become one. The model then needs a `Layout`."""
    for module, names in shared_inputs(model) if has_lean_layers(model) else ():
        parts = [getattr(module, name) for name in names]
        if all(map(_is_linear, parts)):
            module.joined, module.widths = PackedLinear(parts, dtype), [part.out_features for part in parts]
            for name in names:
                delattr(module, name)
    _pack_children(model, dtype)


def _pack_children(parent: nn.Module, dtype: torch.dtype) -> None:
    for name, child in list(parent.named_children()):
        if _is_linear(child):
            parent.add_module(name, PackedLinear([child], dtype))
        elif not reads_linear_weights(child):
            _pack_children(child, dtype)


def _is_linear(module: nn.Module) -> bool:
    """With or without plain adapters."""
    return type(getattr(module, "base_layer", module)) is nn.Linear and not reads_linear_weights(module)


class PackedLinear(nn.Module):
    """Linear layers side by side. On a CPU they are laid out once for oneDNN, which otherwise does that at every token.

    Adapters widen the matmul, W x + B A x = [W B] [x; A x], which unlike merging loses nothing in 16 bits.
    """

    def __init__(self, parts: list[Any], dtype: torch.dtype) -> None:
        super().__init__()
        weight = (torch.cat([part.weight for part in parts]) if parts[1:] else parts[0].weight).to(dtype)
        self.weight = weight.to("meta")  # some models read its dtype
        self.bias = None if parts[0].bias is None else torch.cat([part.bias for part in parts]).to(dtype)
        downs, ups = zip(*map(active_factors, parts), strict=True)
        self.down = None
        if len(down := torch.cat(downs)):
            self.down = _laid_out(down.to(dtype))
            weight = torch.cat([weight, torch.block_diag(*ups).to(dtype)], dim=1)
        self.packed = _laid_out(weight)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        if self.down is not None:
            x = torch.cat([x, _linear(x, self.down, None)], dim=-1)
        return _linear(x, self.packed, self.bias)


def _laid_out(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, 32) if weight.is_cpu else weight


def _linear(x: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    if not x.is_cpu:
        return nn.functional.linear(x, packed, bias)
    return torch.ops.mkldnn._linear_pointwise.default(x, packed, bias, "none", [], "")
