"""A policy as a folder that stock `from_pretrained` loads."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from rlmodules.policy.adapters import TRAINED, merge_saved_adapter
from rlmodules.policy.copies import whole
from rlmodules.policy.loading import BASE_FINGERPRINT, Pretrained
from rlmodules.policy.policy import Policy


def whole_weights(policy: Policy, keep: bool = True) -> dict[str, Tensor]:
    """The trained weights on the CPU. Under FSDP all ranks must call this, and only one needs to `keep` them."""
    gathered = ((name, whole(weight.detach())) for name, weight in policy.trained_parameters().items())
    return {name: weight.cpu() for name, weight in gathered if keep}


def save_model(policy: Policy, weights: dict[str, Tensor], folder: Path) -> None:
    """In fp32: rounding to bf16 would undo much of what small updates taught."""
    if policy.peft:
        weights = {f"base_model.model.{name}": weight for name, weight in weights.items()}
        policy.peft[0].save_pretrained(
            folder, selected_adapters=[TRAINED], state_dict=weights, save_embedding_layers=False
        )
        policy.pretrained.tokenizer.save_pretrained(folder)
        if policy.pretrained.base_fingerprint:
            (folder / BASE_FINGERPRINT).write_text(policy.pretrained.base_fingerprint)
    else:
        _save(policy.template.holding(weights), policy.pretrained, folder)


def save_merged(policy: Policy, adapter: Path, folder: Path) -> None:
    """A 4-bit base is dequantised first. The adapter was trained on its rounded weights, and must not be rounded."""
    pretrained = policy.pretrained
    base = pretrained.load(policy.quantization)
    transposed = [name for name, layer in base.named_modules() if getattr(layer, "source_cls", None) is Conv1D]
    if policy.quantization:
        base = base.dequantize(torch.float32)
    merged = merge_saved_adapter(base, str(adapter))
    for layer in map(merged.get_submodule, transposed):  # GPT-2's layers come back from 4 bits as linear ones
        layer.weight.data = layer.weight.data.T.contiguous()
    _save(merged, pretrained, folder)


def _save(model: Any, pretrained: Pretrained, folder: Path) -> None:
    model.config.get_text_config().update(pretrained.muted)
    model.save_pretrained(folder)
    pretrained.tokenizer.save_pretrained(folder)
