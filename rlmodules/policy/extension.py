"""Attention from new tokens to the cache: a token each while decoding, and whole observations between turns."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from rlmodules.policy.attention import ALIGNMENT, Layout
from rlmodules.policy.cache import OWN, PROMPT, Cache, count_up
from rlmodules.policy.fusion import has_kernels
lazy from rlmodules.policy.cache_kernel import attend_to_cache

FAR = 2**30  # a position beyond any context


class Grid:
    """Seats `counts[i]` new tokens of `slots[i]` in [prompts, rows, width], so that a tier takes one matmul.

    That is the cache's own grid, unless one of half its size would do. Copying out of the cache then costs less.
    """

    def __init__(self, cache: Cache, slots: np.ndarray, counts: np.ndarray) -> None:
        seats, cells = cache.cell_of[slots], np.arange(cache.cells)
        prompts, live = np.unique(cache.prompt_of[slots], return_counts=True)
        self.owners: list[Tensor | None] = [None] * 3
        """Per tier, the owners that take part. None is all of them."""
        if 2 * len(prompts) * live.max() <= cache.cells:
            # Each prompt's live episodes move to its first rows. An idle row reads that prompt's first cell.
            seats[seats.argsort()] = np.repeat(np.arange(len(prompts)) * live.max(), live) + count_up(live)
            cells = np.repeat(prompts * cache.rows, live.max())
            cells[seats] = cache.cell_of[slots]
            self.owners[OWN] = cache.tensor(cells)
            if len(prompts) < len(cache.prompts):
                self.owners[PROMPT] = cache.tensor(prompts)
        width = counts.max()
        places = np.repeat(seats * width, counts) + count_up(counts)
        self.size = int(len(cells) * width)
        self.is_full = np.array_equal(places, np.arange(self.size))
        per_slot = np.stack([cache.cell_of[slots], cache.starts[slots]]).repeat(counts, axis=1)
        per_token = cache.tensor(np.vstack([places, per_slot, count_up(counts)]))
        self.places, self.cells, self.starts, self.earlier = per_token
        """Of each token: its place in this grid, its cell, its prompt's length, and the new tokens before it."""


class Extension(Layout):
    """Appends tokens to episodes, none of which ends with more than `used` of its own. Nothing here reads the host."""

    def __init__(self, cache: Cache, grid: Grid, positions: Tensor, used: int, wanted: Tensor | None = None) -> None:
        self.cache, self.grid, self.positions, self.used, self.wanted = cache, grid, positions, used, wanted
        self._masks: dict[int | None, Tensor] = {}

    @staticmethod
    def of(cache: Cache, slots: np.ndarray, counts: np.ndarray) -> Extension:
        """`counts[i]` tokens for `slots[i]`, of which the last is wanted. No other slot goes through the model."""
        positions = np.repeat(cache.lengths[slots], counts) + count_up(counts)
        cache.lengths[slots] += counts
        used = math.ceil((cache.lengths - cache.starts)[slots].max() / ALIGNMENT) * ALIGNMENT
        cache.reserve(used)  # and no more, since oneDNN would copy a slice of the cache at every token
        wanted = cache.tensor(counts.cumsum() - 1)
        return Extension(cache, Grid(cache, slots, counts), cache.tensor(positions), used, wanted)

    @cached_property
    def _destinations(self) -> Tensor:
        return self.grid.cells * self.cache.capacity + self.positions - self.grid.starts

    def _mask(self, window: int | None) -> Tensor:
        """Additive, over the three tiers' keys end to end. An idle place sees every key. [places, 1, keys]"""
        if window not in self._masks:
            starts, device = self.grid.starts[:, None], self.cache.device
            shared = torch.arange(int(self.cache.prompt_lengths.max()), device=device)
            own = starts + torch.arange(self.used, device=device)
            distance = self.positions[:, None] - torch.cat([shared + (shared >= starts) * FAR, own], dim=1)
            hidden = (distance < 0) | (distance >= (window or FAR))
            mask = torch.zeros_like(hidden, dtype=torch.float32).masked_fill_(hidden, -math.inf)
            self._masks[window] = self._seated(mask[:, None])
        return self._masks[window]

    def _seated(self, x: Tensor) -> Tensor:
        grid = self.grid
        return x if grid.is_full else x.new_zeros(grid.size, *x.shape[1:]).index_copy_(0, grid.places, x)

    def _store(self, tiers: list[Tensor], new: Tensor) -> list[Tensor]:
        """Returns what the grid sees of each tier that is not empty. [kv heads * owners, tokens, head size]"""
        tiers[OWN].flatten(1, 2).index_copy_(1, self._destinations, new.transpose(0, 1).to(tiers[OWN].dtype))
        return [
            # On a CPU, selecting along dimension 1 would first copy the whole tier.
            (tier if owners is None else tier[None].index_select(2, owners)).flatten(0, -3)
            for tier, owners in zip([*tiers[:OWN], tiers[OWN][:, :, : self.used]], self.grid.owners, strict=True)
            if tier.shape[2]
        ]

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
        if has_kernels(self.cache.device):
            places = [self.grid.cells, self.grid.starts, self.positions, self.grid.earlier]
            return attend_to_cache(query, (key, value), self.cache.layers[layer], places, window or FAR)
        keys, values = map(self._store, self.cache.layers[layer], (key, value), strict=True)
        _, kv_heads, size = key.shape
        shape = kv_heads, self.grid.size, query.shape[1] // kv_heads, -1
        query = self._seated(query.float()).unflatten(1, (kv_heads, -1)).transpose(0, 1).contiguous()
        with torch.autocast(query.device.type, enabled=False):
            # Every query of a tier's owner meets that owner's keys in one matmul.
            scores = [query.view(len(k), -1, size).bmm(k.mT).view(shape) for k in keys]
            weights = torch.cat(scores, dim=-1).add_(self._mask(window)).softmax(dim=-1)
            first, *others = (
                w.to(v.dtype).view(len(v), -1, v.shape[1]).bmm(v).view(shape)
                for w, v in zip(weights.split_with_sizes([v.shape[1] for v in values], dim=-1), values, strict=True)
            )
        output = sum(others, first).transpose(0, 1)
        return (output if self.grid.is_full else output.index_select(0, self.grid.places)).flatten(1, 2)
