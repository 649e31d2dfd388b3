"""Attention in blocks of queries, each against its own choice of keys, in the precision of the values.

Both kernels take and give [tokens, heads or kv heads, head size]. Inside, query heads that share a key head become
more rows, so that keys are not repeated.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Block(NamedTuple):
    rows: slice
    keys: Tensor
    """The tokens that some row sees."""
    mask: Tensor
    """Additive. [rows, keys]"""


def _as_rows(x: Tensor, kv_heads: int, dtype: torch.dtype) -> Tensor:
    """[kv heads, tokens * heads per kv head, head size]"""
    x = x.unflatten(1, (kv_heads, -1)).transpose(0, 1)
    return x.to(dtype, memory_format=torch.contiguous_format).flatten(1, 2).contiguous()


def _as_tokens(rows: Tensor, tokens: int) -> Tensor:
    return rows.unflatten(1, (tokens, -1)).transpose(0, 1).flatten(1, 2).contiguous()


def fused_attention(query: Tensor, key: Tensor, value: Tensor, blocks: list[Block]) -> Tensor:
    """torch's kernels in both directions."""
    index, sizes = torch.cat([block.keys for block in blocks]), [len(block.keys) for block in blocks]
    tokens, kv_heads, _ = value.shape
    query, key, value = (_as_rows(x, kv_heads, value.dtype)[None] for x in (query, key, value))
    queries = query.split([len(block.mask) for block in blocks], dim=2)
    keys, values = (x.index_select(2, index).split(sizes, dim=2) for x in (key, value))
    parts = zip(queries, keys, values, (block.mask for block in blocks), strict=True)
    outputs = [nn.functional.scaled_dot_product_attention(*part, scale=1) for part in parts]
    return _as_tokens(torch.cat(outputs, dim=2)[0], tokens)


def cpu_attention(query: Tensor, key: Tensor, value: Tensor, blocks: list[Block]) -> Tensor:
    kernel = _CPUAttention.apply if key.shape == value.shape else fused_attention  # latent attention's sizes differ
    return kernel(query, key, value, blocks)


class _CPUAttention(torch.autograd.Function):
    """torch's kernel for the forward pass only. Its backward pass is slower, and keeps each block's keys."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, blocks: list[Block]) -> Tensor:
        query, key, value = (_as_rows(x, value.shape[1], value.dtype) for x in (query, key, value))
        parts = [
            torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default(
                query[None, :, rows], *(x.index_select(1, keys)[None] for x in (key, value)), attn_mask=mask, scale=1
            )
            for rows, keys, mask in blocks
        ]
        output, normaliser = (torch.cat(results, dim=2)[0] for results in zip(*parts, strict=True))
        output = _as_tokens(output, key.shape[1])
        ctx.save_for_backward(query, key, value, output, normaliser)
        ctx.blocks = blocks
        return output

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, normaliser = ctx.saved_tensors
        # With p = exp(score - normaliser): d loss / d score = p * (grad . value - grad . output)
        mean = _as_rows((grad.float() * output).sum(dim=-1), len(key), torch.float32)
        grad = _as_rows(grad, len(key), key.dtype)
        wide_query, wide_key = _shifted(query, key, normaliser)
        wide_grad, wide_value = _shifted(grad, value, mean)
        query_grad = torch.empty_like(query)
        key_grad, value_grad = (torch.zeros_like(x, dtype=torch.float32) for x in (key, value))
        for rows, keys, mask in ctx.blocks:
            weights = torch.baddbmm(mask, wide_query[:, rows], wide_key.index_select(1, keys).mT).exp_()
            scores_grad = wide_grad[:, rows].bmm(wide_value.index_select(1, keys).mT).mul_(weights)
            query_grad[:, rows] = scores_grad.bmm(key.index_select(1, keys))
            key_grad.index_add_(1, keys, scores_grad.mT.bmm(query[:, rows]).float())
            value_grad.index_add_(1, keys, weights.mT.bmm(grad[:, rows]).float())
        return *(_as_tokens(x, len(output)) for x in (query_grad, key_grad, value_grad)), None


def _shifted(left: Tensor, right: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    """Two wider factors whose product is `left @ right.mT - shift[..., None]`.

    A matmul sums in fp32 and then rounds to 16 bits. Large scores survive that only if the shift is inside the sum.
    Three 16-bit pieces hold an fp32 shift, and a fourth keeps the width even.
    """
    pieces = []
    for _ in range(4):
        pieces.append(shift.to(left.dtype))
        shift = shift - pieces[-1]
    return torch.cat([left, torch.stack(pieces, dim=-1)], dim=-1), nn.functional.pad(right, (0, len(pieces)), value=-1)
