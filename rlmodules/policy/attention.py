"""The one attention function that lets a stock decoder run on a prefix tree or on our cache."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from rlmodules.policy.tree import Tree

ATTENTION = "rlmodules"
MAX_BLOCKS = 16  # each block keeps its own copy of the keys that it sees
MIN_BLOCK = {"cpu": 128, "cuda": 1024}


class Layout(ABC):
    """Decides which tokens of a flat forward pass see which."""

    @abstractmethod
    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
        """Takes [heads or kv heads, tokens, head size], the query already scaled. Gives [tokens, heads, head size]."""

    def hidden_states(self, model: Any, token_ids: Tensor, positions: Tensor) -> Tensor:
        """Run `model`'s decoder on flat tokens. [tokens, hidden size]"""
        no_mask = token_ids.new_empty(1, 1, 0, 0, dtype=torch.bool)  # given a 4D mask, transformers builds none
        outputs = model.base_model(
            input_ids=token_ids[None],
            position_ids=positions[None],
            attention_mask=no_mask,
            use_cache=False,
            layout=self,
        )
        return outputs[0][0]


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    layout: Layout | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    if layout is None:  # an ordinary call of the model
        return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
    for feature in ("softcap", "s_aux", "position_bias"):
        if kwargs.get(feature) is not None:
            raise NotImplementedError(f"its attention uses {feature}")
    scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
    output = layout.attend(
        module, query.squeeze(0) * scale, key.squeeze(0), value.squeeze(0), kwargs.get("sliding_window")
    )
    return output.to(value.dtype)[None], None


AttentionInterface.register(ATTENTION, _attention)
AttentionMaskInterface.register(ATTENTION, sdpa_mask)


class TreeLayout(Layout):
    """Attention over a prefix tree, block by block. A block of queries meets only the keys that one of them sees."""

    def __init__(self, tree: Tree, device: torch.device) -> None:
        self.tree, self.device = tree, device
        self.block = max(MIN_BLOCK[device.type], math.ceil(len(tree.ends) / MAX_BLOCKS))
        self._plans: dict[int | None, tuple[Tensor, list[Tensor]]] = {}

    def run(self, model: Any) -> Tensor:
        token_ids, positions = (torch.from_numpy(a).to(self.device) for a in (self.tree.token_ids, self.tree.positions))
        return self.hidden_states(model, token_ids, positions)

    def _plan(self, window: int | None, repeats: int, dtype: torch.dtype) -> tuple[Tensor, list[Tensor]]:
        """The keys of all blocks, end to end, and each block's additive mask. Layers share them."""
        if window not in self._plans:
            ends, positions = self.tree.ends, self.tree.positions
            keys, masks = [], []
            for start in range(0, len(ends), self.block):
                q = np.arange(start, min(start + self.block, len(ends)))[:, None]
                k = np.flatnonzero(ends[: start + self.block] > start)
                sees = (k <= q) & (q < ends[k])
                if window:
                    sees &= positions[q] - positions[k] < window
                seen = sees.any(axis=0)
                keys.append(k[seen])
                mask = torch.from_numpy(np.ascontiguousarray(sees[:, seen])).to(self.device)
                masks.append(torch.where(mask, 0.0, -math.inf).to(dtype).repeat(repeats, 1))
            self._plans[window] = torch.from_numpy(np.concatenate(keys)).to(self.device), masks
        return self._plans[window]

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
        heads, kv_heads, dtype = len(query), len(key), value.dtype
        index, masks = self._plan(window, heads // kv_heads, dtype)
        sizes = [mask.shape[1] for mask in masks]
        keys, values = (x.to(dtype).transpose(0, 1).index_select(0, index).split(sizes) for x in (key, value))
        outputs = []
        for q, k, v, mask in zip(query.to(dtype).split(self.block, dim=1), keys, values, masks, strict=True):
            # Query heads that share a key head become more rows, so keys are not repeated.
            output = nn.functional.scaled_dot_product_attention(
                q.reshape(1, kv_heads, -1, q.shape[-1]), k.transpose(0, 1)[None], v.transpose(0, 1)[None], mask, scale=1
            )
            outputs.append(output.reshape(heads, q.shape[1], -1).transpose(0, 1))
        return torch.cat(outputs)
