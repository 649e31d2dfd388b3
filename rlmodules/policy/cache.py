"""The sampler's keys and values, each stored once.

A cache has three tiers: the trunk that all prompts begin with, the rest of each distinct prompt, and each episode's
own tokens. An episode keeps its place in a fixed [prompts, rows] grid from its first turn to its last.
"""

from collections import Counter

import numpy as np
import torch
from torch import Tensor, nn

from rlmodules.policy.attention import TreeLayout
from rlmodules.policy.fusion import has_kernels
from rlmodules.policy.precision import matmul_dtype
from rlmodules.policy.tree import Tree, common_prefix
from rlmodules.transfers import upload

TRUNK, PROMPT, OWN = range(3)
MIN_TRUNK = 48  # a shorter trunk saves less than its own two matmuls cost


def count_up(counts: np.ndarray) -> np.ndarray:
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
        common = common_prefix(min(self.prompts), max(self.prompts))  # of the two that part first
        self.trunk = common if common >= MIN_TRUNK else 0
        self.prompt_lengths = np.array([len(prompt) for prompt in self.prompts])
        self.starts = self.prompt_lengths[self.prompt_of]
        self.lengths = self.starts.copy()
        """How many tokens of each slot's episode have been through the model."""
        self.capacity = 0
        self.layers: dict[nn.Module, list[list[Tensor]]] = {}
        """Per layer: the keys and the values, each as three tiers of [kv heads, owners, tokens, head size]."""

    def allocate(self, layer: nn.Module, key: Tensor, value: Tensor) -> list[list[Tensor]]:
        if layer not in self.layers:
            longest = self.prompt_lengths.max() - self.trunk
            shapes = (1, self.trunk), (len(self.prompts), longest), (self.cells, self.capacity)
            # Scores need fp32, as in fused attention kernels. So do the shared values, since the batch decides where
            # the trunk ends, and rounding each tier's part would make an episode depend on its batch.
            dtypes = [torch.float32] * 3, [torch.float32, torch.float32, value.dtype]
            if has_kernels(self.device):  # the kernel sums in fp32 across the tiers
                dtypes = [matmul_dtype(value)] * 3, [matmul_dtype(value)] * 3
            self.layers[layer] = [
                [
                    x.new_zeros(x.shape[1], *shapes[tier], x.shape[-1], dtype=dtype[tier])
                    for tier in (TRUNK, PROMPT, OWN)
                ]
                for x, dtype in zip((key, value), dtypes, strict=True)
            ]
        return self.layers[layer]

    def reserve(self, capacity: int) -> None:
        """Make room for `capacity` tokens after each prompt."""
        if capacity > self.capacity:
            for tiers in (*layer for layer in self.layers.values()):
                tiers[OWN] = nn.functional.pad(tiers[OWN], (0, 0, 0, capacity - self.capacity))
            self.capacity = capacity

    def catch_up(self, slots: np.ndarray, sources: np.ndarray) -> None:
        """Copy to each slot what it lacks of its source, an episode with the same tokens."""
        counts = self.lengths[sources] - self.lengths[slots]
        if counts.any():
            places = np.repeat((self.lengths - self.starts)[slots], counts) + count_up(counts)
            to, of = self.tensor(np.repeat(self.cell_of[[slots, sources]], counts, axis=1) * self.capacity + places)
            for own in (tiers[OWN].flatten(1, 2) for layer in self.layers.values() for tiers in layer):
                own.index_copy_(1, to, own.index_select(1, of))
            self.lengths[slots] += counts

    def tensor(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)


class Prefill(TreeLayout):
    """Runs some of a cache's prompts as one tree, in sorted order, and stores their keys and values."""

    def __init__(self, cache: Cache, numbers: list[int]) -> None:
        super().__init__(Tree.of([cache.prompts[number] for number in numbers]), cache.device)
        self.cache, self.numbers = cache, cache.tensor(np.array(numbers))
        longest, paths = int(cache.prompt_lengths.max()), self.tree.paths
        nodes = cache.tensor(np.stack([np.pad(path, (0, longest - len(path)), mode="edge") for path in paths]))
        self.trunk_nodes, self.prompt_nodes = nodes[:1, : cache.trunk], nodes[:, cache.trunk :]
        self.wanted = nodes[:, -1]

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
        for tiers, new in zip(self.cache.allocate(layer, key, value), (key, value), strict=True):
            tiers[TRUNK].copy_(new[self.trunk_nodes].movedim(2, 0))
            tiers[PROMPT][:, self.numbers] = new[self.prompt_nodes].movedim(2, 0).to(tiers[PROMPT].dtype)
        return super().attend(layer, query, key, value, window)
