"""The one attention function that lets a stock decoder run on a prefix tree or on our cache."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from rlmodules.policy.blocks import Block, cpu_attention, fused_attention
from rlmodules.policy.branches import Branches, flash_attention, suits_flash_attention
from rlmodules.policy.fusion import has_kernels
from rlmodules.policy.precision import matmul_dtype
from rlmodules.policy.tree import Tree
from rlmodules.transfers import upload

ATTENTION = "rlmodules"
MAX_COPIES = 16  # of a key: each block or branch takes its own copy of those that it sees
ALIGNMENT = 16  # of the keys of a block, since oneDNN compiles a kernel for each shape
MIN_BLOCK = {"cpu": 128, "cuda": 1024}
KERNELS = {"cpu": cpu_attention, "cuda": fused_attention}


class Layout(ABC):
    """Decides which tokens of a flat forward pass see which."""

    rotations: Sequence[Tensor] = ()
    """The rotary tables of its queries and keys, which lean layers keep here."""
    wanted: Tensor | None = None
    """The tokens whose hidden states are read, ascending and each once. The last lean layer drops the others early."""

    @abstractmethod
    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
        """Takes and gives [tokens, heads or kv heads, head size]. The query is already scaled."""

    def hidden_states(self, model: Any, token_ids: Tensor, positions: Tensor) -> Tensor:
        """Run `model`'s decoder on flat tokens. [wanted tokens, hidden size]"""
        no_mask = token_ids.new_empty(1, 1, 0, 0, dtype=torch.bool)  # given a 4D mask, transformers builds none
        outputs = model.base_model(
            input_ids=token_ids[None],
            position_ids=positions[None],
            attention_mask=no_mask,
            use_cache=False,
            layout=self,
        )
        hidden = outputs[0].squeeze(0)
        return hidden if self.wanted is None or len(self.wanted) == len(hidden) else hidden.index_select(0, self.wanted)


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
    query, key, value = (x.squeeze(0).transpose(0, 1) for x in (query, key, value))
    output = layout.attend(module, query * scale, key, value, kwargs.get("sliding_window"))
    return output.to(value.dtype)[None], None


AttentionInterface.register(ATTENTION, _attention)
AttentionMaskInterface.register(ATTENTION, sdpa_mask)


class TreeLayout(Layout):
    """Attention over a prefix tree: by branches where FlashAttention can run, and otherwise by blocks of queries."""

    def __init__(self, tree: Tree, device: torch.device, wanted: Tensor | None = None) -> None:
        self.tree, self.device, self.wanted = tree, device, wanted
        self.block = max(MIN_BLOCK[device.type], math.ceil(len(tree.ends) / MAX_COPIES))
        self._plans: dict[int | None, list[Block]] = {}

    def run(self, model: Any) -> Tensor:
        return self.hidden_states(model, *(upload(a, self.device) for a in (self.tree.token_ids, self.tree.positions)))

    @cached_property
    def _branches(self) -> Branches:
        return Branches.of(self.tree, self.device)

    def _plan(self, window: int | None, repeats: int, dtype: torch.dtype) -> list[Block]:
        """A block meets only the keys that one of its queries sees. Layers share the plan."""
        if window not in self._plans:
            ends, positions = self.tree.ends, self.tree.positions
            self._plans[window] = []
            for start in range(0, len(ends), self.block):
                q = np.arange(start, min(start + self.block, len(ends)))[:, None]
                k = np.flatnonzero(ends[: start + self.block] > start)
                sees = (k <= q) & (q < ends[k])
                if window:
                    sees &= positions[q] - positions[k] < window
                seen = sees.any(axis=0)
                unseen = 0, -int(seen.sum()) % ALIGNMENT
                keys = upload(np.pad(k[seen], unseen), self.device)
                mask = upload(np.pad(sees.compress(seen, axis=1), ((0, 0), unseen)), self.device)
                mask = torch.where(mask, 0.0, -math.inf).to(dtype).repeat_interleave(repeats, dim=0)
                self._plans[window].append(Block(slice(start * repeats, start * repeats + len(mask)), keys, mask))
        return self._plans[window]

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
        value = value.to(matmul_dtype(value))  # a 4-bit layer gives fp32 under autocast
        flash = has_kernels(self.device) and suits_flash_attention(key, value)
        if flash and len(self._branches.keys) <= MAX_COPIES * len(key):
            return flash_attention(query, key, value, self._branches, window)
        blocks = self._plan(window, query.shape[1] // key.shape[1], value.dtype)
        return KERNELS[self.device.type](query, key, value, blocks)
