"""Which activations the backward pass computes again, in place of keeping them."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import create_selective_checkpoint_contexts

from rlmodules.errors import require

COSTLY = [
    torch.ops.aten.mm.default,
    torch.ops.aten.addmm.default,
    torch.ops.aten._grouped_mm.default,
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default,
]


def recompute_layers(model: Any, **options: Any) -> None:
    """Gradient checkpointing: keep only each layer's input."""
    require(model.supports_gradient_checkpointing, f"{type(model).__name__} has no gradient checkpointing.")
    model.activation_checkpointing_enable({"use_reentrant": False, **options})


def recompute_cheap_operations(model: Any) -> None:
    """Keep only the results of matmuls and attention, which is about a third of the memory.

    On a CPU the rest is computed again as fast as it would be read back. On a GPU, the Python call per operation
    would cost more than the operation.
    """
    with torch.no_grad(), _InPlaceWatch() as watch:
        model.base_model(input_ids=torch.tensor([[5, 9, 7]]), use_cache=False)
    if model.supports_gradient_checkpointing and not watch.changed:
        recompute_layers(model, context_fn=partial(create_selective_checkpoint_contexts, COSTLY))


class _InPlaceWatch(TorchDispatchMode):
    """Notices a model that overwrites a costly result, as OLMo does. Keeping that one would give a wrong gradient."""

    def __init__(self) -> None:
        super().__init__()
        self.kept: dict[int, Tensor] = {}  # holding them keeps their addresses from being used again
        self.changed = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func._schema.is_mutable and isinstance(args[0], Tensor):
            self.changed |= args[0].untyped_storage().data_ptr() in self.kept
        result = func(*args, **kwargs or {})
        if func in COSTLY:
            output = result[0] if isinstance(result, tuple) else result
            self.kept[output.untyped_storage().data_ptr()] = output
        return result
