"""Whole copies of a model that may be sharded: one for each step's sampling, and one to export."""

import copy
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from rlmodules.policy.packing import can_pack, pack_linear_layers


def is_quantised(parameter: Tensor) -> bool:
    return not parameter.is_floating_point()


def matmul_weights(model: Any) -> list[nn.Parameter]:
    """The weights that autocast lowers at every use, so a frozen copy may store them lowered with no change at all.

    The output layer is left out: it may be the embedding too, which is read in fp32.
    """
    head = model.get_output_embeddings().weight
    weights = [module.weight for module in model.modules() if isinstance(module, nn.Linear)]
    return [weight for weight in weights if weight is not head and not is_quantised(weight)]  # type: ignore[misc]


def lower_frozen_weights(model: Any, dtype: torch.dtype) -> None:
    for weight in matmul_weights(model):
        if not weight.requires_grad:
            weight.data = weight.data.to(dtype)


class Template:
    """The structure of a model without its weights, taken before FSDP and gradient checkpointing change it."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.empty = _with(
            model, {id(p): p if is_quantised(p) else _parameter(p.to("meta")) for p in model.parameters()}
        )

    def fill(self, dtype: torch.dtype) -> Any:
        """A frozen model with the current weights. Under FSDP all ranks must call this.

        A weight that needs no gathering or lowering is shared with the live model: replace it, never write to it.
        """
        lowered = {id(weight) for weight in matmul_weights(self.model)}
        return self.holding(
            {
                name: whole(weight.detach().to(dtype) if id(weight) in lowered else weight.detach())
                for name, weight in self.model.named_parameters()
                if not is_quantised(weight)
            }
        )

    def holding(self, weights: dict[str, Tensor]) -> Any:
        """A frozen model with these weights, and the live model's 4-bit weights and buffers."""
        live = dict(self.model.named_parameters()) | dict(self.model.named_buffers())
        tensors = live | {name: _parameter(weight) for name, weight in weights.items()}
        empty = [*self.empty.named_parameters(), *self.empty.named_buffers()]
        return _with(self.empty, {id(tensor): tensors[name] for name, tensor in empty})


def whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _parameter(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


def _with(model: Any, tensors: dict[int, Any]) -> Any:
    """A copy of `model` in which the tensors with these ids are replaced. Quantisation tables are shared."""
    tables = [parameter.quant_state for parameter in model.parameters() if is_quantised(parameter)]
    fields = (*vars(module).values() for module in model.modules())
    # Most of `deepcopy`'s time would go to each module's empty tables of hooks.
    empty = {id(field): type(field)() for field in fields if type(field) in (OrderedDict, dict, set) and not field}
    return copy.deepcopy(model, tensors | empty | {id(table): table for table in tables})


def prepare_for_decoding(model: Any, dtype: torch.dtype) -> None:
    """Lower the output layer of a frozen copy too, and pack its linear layers where that can be done."""
    head = model.get_output_embeddings()
    head.weight = _parameter(head.weight.to(dtype))
    if can_pack(model, dtype):
        pack_linear_layers(model, dtype)
