"""The sampler's keys and values, each stored once.

A cache has three tiers: the trunk that all prompts begin with, the rest of each distinct prompt, and each episode's
own tokens. An episode keeps its place in a fixed [prompts, rows] grid from its first turn to its last.
"""

import math
from collections import Counter

import numpy as np
import torch
from torch import Tensor, nn

from rlmodules.policy.attention import Layout, TreeLayout
from rlmodules.policy.transfers import upload
from rlmodules.policy.tree import Tree, common_prefix

TRUNK, PROMPT, OWN = range(3)
FAR = 2**40  # a position beyond any context


def _count_up(counts: np.ndarray) -> np.ndarray:
    """[2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


class Cache:
    def __init__(self, prompts: list[list[int]], device: torch.device) -> None:
        """`prompts` has one entry per slot."""
        self.device = device
        numbers: dict[tuple[int, ...], int] = {}
        self.prompt_of = np.array([numbers.setdefault(tuple(prompt), len(numbers)) for prompt in prompts])
        self.prompts = [list(prompt) for prompt in numbers]
        self.rows = max(Counter(self.prompt_of).values())
        earlier = [np.count_nonzero(self.prompt_of[:slot] == number) for slot, number in enumerate(self.prompt_of)]
        self.cell_of = self.prompt_of * self.rows + earlier
        self.cells = len(self.prompts) * self.rows
        self.trunk = common_prefix(min(self.prompts), max(self.prompts))  # the two that part first
        self.prompt_lengths = np.array([len(prompt) for prompt in self.prompts])
        self.starts = self.prompt_lengths[self.prompt_of]
        self.lengths = self.starts.copy()
        """How many tokens of each slot's episode have been through the model."""
        self.capacity = 0
        self.slot_table = self.tensor(np.stack([self.cell_of, self.starts]))
        self.cell_starts = self.tensor(self.prompt_lengths.repeat(self.rows))
        self.layers: dict[nn.Module, list[list[Tensor]]] = {}
        """Per layer: the keys and the values, each as three tiers of [kv heads, owners, tokens, head size]."""

    def allocate(self, layer: nn.Module, key: Tensor, value: Tensor) -> list[list[Tensor]]:
        if layer not in self.layers:
            longest = self.prompt_lengths.max() - self.trunk
            shapes = (1, self.trunk), (len(self.prompts), longest), (self.cells, self.capacity)
            # Scores need fp32, as in fused attention kernels. So do the shared values, since the batch decides where
            # the trunk ends, and rounding each tier's part would make an episode depend on its batch.
            dtypes = [torch.float32] * 3, [torch.float32, torch.float32, value.dtype]
            self.layers[layer] = [
                [x.new_zeros(len(x), *shapes[tier], x.shape[-1], dtype=dtype[tier]) for tier in (TRUNK, PROMPT, OWN)]
                for x, dtype in zip((key, value), dtypes, strict=True)
            ]
        return self.layers[layer]

    def reserve(self, capacity: int) -> None:
        """Make room for `capacity` tokens after each prompt."""
        if capacity > self.capacity:
            for tiers in (tiers for layer in self.layers.values() for tiers in layer):
                tiers[OWN] = nn.functional.pad(tiers[OWN], (0, 0, 0, capacity - self.capacity))
            self.capacity = capacity

    def catch_up(self, slots: np.ndarray, sources: np.ndarray) -> None:
        """Copy to each slot what it lacks of its source, an episode with the same tokens."""
        counts = self.lengths[sources] - self.lengths[slots]
        if counts.any():
            places = np.repeat((self.lengths - self.starts)[slots], counts) + _count_up(counts)
            to, of = self.tensor(np.repeat(self.cell_of[[slots, sources]], counts, axis=1) * self.capacity + places)
            for own in (tiers[OWN].flatten(1, 2) for layer in self.layers.values() for tiers in layer):
                own.index_copy_(1, to, own.index_select(1, of))
            self.lengths[slots] += counts

    def tensor(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)


class Prefill(TreeLayout):
    """Runs some of a cache's prompts as one tree, and stores their keys and values."""

    def __init__(self, cache: Cache, numbers: list[int]) -> None:
        super().__init__(Tree.of([cache.prompts[number] for number in numbers]), cache.device)
        self.cache, self.numbers = cache, numbers
        longest, paths = cache.prompt_lengths.max(), self.tree.paths
        nodes = cache.tensor(np.stack([np.pad(path, (0, longest - len(path)), mode="edge") for path in paths]))
        self.trunk_nodes, self.prompt_nodes = nodes[:1, : cache.trunk], nodes[:, cache.trunk :]
        self.last_nodes = nodes[:, -1]

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
        for tiers, new in zip(self.cache.allocate(layer, key, value), (key, value), strict=True):
            tiers[TRUNK].copy_(new[:, self.trunk_nodes])
            tiers[PROMPT][:, self.numbers] = new[:, self.prompt_nodes].to(tiers[PROMPT].dtype)
        return super().attend(layer, query, key, value, window)


class Extension(Layout):
    """Appends tokens to episodes: token `i` is the `columns[i]`-th new one of `slots[i]`.

    No slot gets more than `width` tokens, or ends with more than `used` of its own. Nothing here reads the host.
    """

    def __init__(self, cache: Cache, slots: Tensor, columns: Tensor, positions: Tensor, width: int, used: int) -> None:
        self.cache, self.positions, self.width, self.used = cache, positions, width, used
        cells, starts = cache.slot_table[:, slots]
        self.destinations = cells * cache.capacity + positions - starts
        self.places = cells * width + columns
        self._masks: dict[int | None, Tensor] = {}

    @staticmethod
    def of(cache: Cache, slots: np.ndarray, counts: np.ndarray) -> "Extension":
        """`counts[i]` tokens for `slots[i]`. Only these go through the model, so a finished episode costs little."""
        slot, columns = np.repeat(slots, counts), _count_up(counts)
        positions = cache.lengths[slot] + columns
        cache.lengths[slots] += counts
        used = int((cache.lengths - cache.starts)[slots].max())
        used = min(math.ceil(used / 16) * 16, cache.capacity)  # oneDNN compiles a kernel for each shape
        rows = cache.tensor(np.stack([slot, columns, positions]))
        return Extension(cache, rows[0], rows[1], rows[2], int(counts.max()), used)

    def _mask(self, window: int | None) -> Tensor:
        """Additive, over the three tiers' keys end to end. [cells * width, 1, keys]"""
        if window not in self._masks:
            cache, device = self.cache, self.cache.device
            lengths = cache.cell_starts[:, None].expand(-1, self.width).reshape(-1, 1)
            shared = torch.arange(int(cache.prompt_lengths.max()), device=device)
            own = lengths + torch.arange(self.used, device=device)
            # An idle place queries from position 0, so that its softmax has one key and stays finite.
            queries = torch.zeros_like(lengths).index_copy(0, self.places, self.positions[:, None])
            distance = queries - torch.cat([shared + (shared >= lengths) * FAR, own], dim=1)
            sees = (distance >= 0) & (distance < (window or FAR))
            self._masks[window] = torch.zeros_like(sees, dtype=torch.float32).masked_fill_(~sees, -math.inf)[:, None]
        return self._masks[window]

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
        keys, values = self.cache.layers[layer]
        for tiers, new in (keys, key), (values, value):
            tiers[OWN].flatten(1, 2).index_copy_(1, self.destinations, new.to(tiers[OWN].dtype))
        keys, values = ([*tiers[:OWN], tiers[OWN][:, :, : self.used]] for tiers in (keys, values))
        kv_heads, tokens, size = key.shape
        query = query.float().unflatten(0, (kv_heads, -1)).transpose(1, 2)  # [kv heads, tokens, repeats, size]
        grid = query.new_zeros(kv_heads, self.cache.cells * self.width, *query.shape[2:])
        grid.index_copy_(1, self.places, query)
        with torch.autocast(query.device.type, enabled=False):
            # Every query of a tier's owner meets that owner's keys in one matmul.
            scores = [(grid.view(*k.shape[:2], -1, size) @ k.mT).view(*grid.shape[:3], k.shape[2]) for k in keys]
            weights = torch.cat(scores, dim=-1).add_(self._mask(window)).softmax(dim=-1)
            outputs = [
                (w.to(v.dtype).view(*v.shape[:2], -1, v.shape[2]) @ v).view(*grid.shape[:3], -1)
                for w, v in zip(weights.split([v.shape[2] for v in values], dim=-1), values, strict=True)
                if v.shape[2]
            ]
        output = sum(outputs[1:], outputs[0]).transpose(0, 1).index_select(0, self.places)
        return output.reshape(tokens, -1, output.shape[-1])
