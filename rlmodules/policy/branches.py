"""Attention over a prefix tree in one call of FlashAttention, which takes sequences of any lengths end to end.

In depth-first order, the nodes after one leaf, up to the next, are the end of that next leaf's path. They are one
sequence's queries, and the whole path is its keys.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlmodules.policy.tree import Tree
from rlmodules.transfers import upload


class Branches(NamedTuple):
    keys: Tensor
    """Every leaf's path, end to end."""
    bounds: tuple[Tensor, Tensor, int, int]
    """Where each branch's queries and keys start, and the most queries and keys of a branch."""

    @staticmethod
    def of(tree: Tree, device: torch.device) -> Branches:
        leaves = np.flatnonzero(tree.ends == np.arange(len(tree.ends)) + 1)
        path_to = {path[-1]: path for path in tree.paths}
        paths = [path_to[leaf] for leaf in leaves]
        counts = np.array([np.diff(leaves, prepend=-1), [len(path) for path in paths]])
        query_starts, key_starts = upload(np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0))), device, torch.int32)
        return Branches(upload(np.concatenate(paths), device), (query_starts, key_starts, *counts.max(axis=1).tolist()))


def suits_flash_attention(key: Tensor, value: Tensor) -> bool:
    size = key.shape[-1]
    return value.element_size() == 2 and size == value.shape[-1] and size in (*range(8, 193, 8), 256)


def flash_attention(query: Tensor, key: Tensor, value: Tensor, branches: Branches, window: int | None) -> Tensor:
    """Takes and gives [tokens, heads or kv heads, head size], in the precision of the values."""
    return _FlashAttention.apply(query.to(value.dtype).contiguous(), key.to(value.dtype), value, branches, window)


class _FlashAttention(torch.autograd.Function):
    """Copies a shared key to its branches anew in the backward pass, and sums their gradients in fp32."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, branches: Branches, window: int | None) -> Tensor:
        ctx.branches, ctx.options = branches, {"scale": 1.0}
        if window:
            ctx.options |= {"window_size_left": window - 1, "window_size_right": 0}
        copies = (x.index_select(0, branches.keys) for x in (key, value))
        output, normaliser, *randomness, _ = torch.ops.aten._flash_attention_forward.default(
            query, *copies, *branches.bounds, dropout_p=0.0, is_causal=True, return_debug_mask=False, **ctx.options
        )
        ctx.save_for_backward(query, key, value, output, normaliser, *randomness)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, normaliser, *randomness = ctx.saved_tensors
        keys, bounds = ctx.branches
        copies = (x.index_select(0, keys) for x in (key, value))
        query_grad, *grads = torch.ops.aten._flash_attention_backward.default(
            grad.contiguous(), query, *copies, output, normaliser, *bounds, 0.0, True, *randomness, **ctx.options
        )
        sums = (torch.zeros_like(key, dtype=torch.float32).index_add_(0, keys, x.float()) for x in grads)
        return query_grad, *sums, None, None
