"""What `Extension.attend` computes, as one Triton kernel. It reads each episode's true length on the device."""

import triton
import triton.language as tl
from torch import Tensor

TILE_BYTES = 2**14  # of keys in one turn of the loop. Three such tiles of keys and values fit any GPU's shared memory


def attend_to_cache(
    query: Tensor, new: tuple[Tensor, Tensor], tiers: list[list[Tensor]], places: list[Tensor], window: int
) -> Tensor:
    """Stores the `new` keys and values in the `tiers` of `Cache.layers`, and attends to all that each token sees.

    `places` holds, for each token: its cell, its prompt's length, its position, and how many new tokens precede it in
    its episode. Takes and gives [tokens, heads or kv heads, head size].
    """
    keys, values = tiers
    query, key, value = (x if x.stride()[1:] == (x.shape[2], 1) else x.contiguous() for x in (query, *new))
    (tokens, heads, key_size), (_, kv_heads, value_size) = query.shape, value.shape
    output = values[0].new_empty(tokens, heads, value_size)
    sizes = heads // kv_heads, key_size, value_size
    padded = [max(triton.next_power_of_2(size), 16) for size in sizes]
    tile = min(max(TILE_BYTES // max(padded[1:]) // output.element_size(), 16), 128)
    _attend[tokens, kv_heads](
        *(output, query, key, value, *keys, *values, *places),
        *(x.stride(0) for x in (query, key, value)),
        *(keys[0].shape[2], *keys[1].shape[1:3], *keys[2].shape[1:3], window),
        *(*sizes, *padded, tile),
        enable_fp_fusion=True,
    )
    return output


@triton.jit(do_not_specialize=["trunk", "prompts", "longest", "cells", "capacity", "window"])
def _attend(
    output: tl.tensor, query: tl.tensor, key: tl.tensor, value: tl.tensor,
    trunk_keys: tl.tensor, prompt_keys: tl.tensor, own_keys: tl.tensor,
    trunk_values: tl.tensor, prompt_values: tl.tensor, own_values: tl.tensor,
    cell_of: tl.tensor, start_of: tl.tensor, position_of: tl.tensor, earlier_of: tl.tensor,
    query_stride: tl.tensor, key_stride: tl.tensor, value_stride: tl.tensor,
    trunk: tl.tensor, prompts: tl.tensor, longest: tl.tensor,
    cells: tl.tensor, capacity: tl.tensor, window: tl.tensor,
    GROUP: tl.constexpr, KEY: tl.constexpr, VALUE: tl.constexpr,
    ROWS: tl.constexpr, KEY_WIDTH: tl.constexpr, VALUE_WIDTH: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """One token and one kv head. The query heads that share it are the rows of each matmul."""
    token, head = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    cell, start = tl.load(cell_of + token), tl.load(start_of + token)
    position, earlier = tl.load(position_of + token), tl.load(earlier_of + token)
    key, value = key + token * key_stride + head * KEY, value + token * value_stride + head * VALUE
    own, prompt = (head * cells + cell) * capacity, (head * prompts + cell // (cells // prompts)) * longest
    rows, k, v = tl.arange(0, ROWS)[:, None], tl.arange(0, KEY_WIDTH)[None, :], tl.arange(0, VALUE_WIDTH)[None, :]
    q = tl.load(query + token * query_stride + (head * GROUP + rows) * KEY + k, (rows < GROUP) & (k < KEY), other=0)
    q = q.to(own_keys.dtype.element_ty)
    tl.store(own_keys + (own + position - start) * KEY + k, tl.load(key + k, k < KEY), k < KEY)
    tl.store(own_values + (own + position - start) * VALUE + v, tl.load(value + v, v < VALUE), v < VALUE)

    peak, mass = tl.full([ROWS], -float("inf"), tl.float32), tl.zeros([ROWS], tl.float32)
    total = tl.zeros([ROWS, VALUE_WIDTH], tl.float32)
    for tier in tl.static_range(4):  # each holds the positions from `begin` to before `end`
        key_step, value_step = KEY, VALUE
        if tier == 0:
            begin, end = start * 0, trunk.to(tl.int64)
            keys, values = trunk_keys + head * trunk * KEY, trunk_values + head * trunk * VALUE
        elif tier == 1:
            begin, end = end, start
            keys, values = prompt_keys + prompt * KEY, prompt_values + prompt * VALUE
        elif tier == 2:
            begin, end = end, position - earlier
            keys, values = own_keys + own * KEY, own_values + own * VALUE
        else:  # the new tokens, which other programs may not have stored yet
            begin, end, key_step, value_step = end, position + 1, key_stride, value_stride
            keys, values = key - earlier * key_stride, value - earlier * value_stride
        count = (end - begin).to(tl.int32)
        for first in range(tl.maximum(position + 1 - window - begin, 0).to(tl.int32), count, TILE):
            n = first + tl.arange(0, TILE)
            seen = (n < count)[:, None]
            tile = tl.load(keys + n[:, None] * key_step + k, seen & (k < KEY), other=0).to(q.dtype)
            scores = tl.where((n < count)[None, :], tl.dot(q, tl.trans(tile), input_precision="ieee"), -float("inf"))
            higher = tl.maximum(peak, tl.max(scores, 1))
            fade, weights = tl.exp(peak - higher), tl.exp(scores - higher[:, None])
            tile = tl.load(values + n[:, None] * value_step + v, seen & (v < VALUE), other=0).to(q.dtype)
            total = tl.dot(weights.to(q.dtype), tile, total * fade[:, None], input_precision="ieee")
            peak, mass = higher, mass * fade + tl.sum(weights, 1)
    rows_before = (token * tl.num_programs(1) + head) * GROUP
    tl.store(output + (rows_before + rows) * VALUE + v, total / mass[:, None], (rows < GROUP) & (v < VALUE))
