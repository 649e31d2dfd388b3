"""Prefix trees: token sequences laid out so that each distinct prefix is computed once, with no padding."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

PACK_COST = 128  # what one more pass costs before its first token, in tokens


def common_prefix(first: list[int], second: list[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(first), len(second)))


@dataclass
class Tree:
    """Nodes in depth-first order. Node `q` sees node `k` when `k <= q < ends[k]`."""

    token_ids: np.ndarray
    positions: np.ndarray
    ends: np.ndarray
    paths: list[np.ndarray]
    """The nodes of each sequence, in the order that the sequences were given."""

    @staticmethod
    def of(sequences: list[list[int]]) -> Tree:
        capacity = sum(map(len, sequences))
        token_ids, positions, ends = np.empty((3, capacity), dtype=np.int64)
        paths = [token_ids[:0]] * len(sequences)
        previous: list[int] = []
        path, size = token_ids[:0], 0
        for number in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[number]
            shared = common_prefix(previous, sequence)
            new = np.arange(size, size + len(sequence) - shared)
            token_ids[new], positions[new] = sequence[shared:], np.arange(shared, len(sequence))
            size += len(new)
            paths[number] = path = np.concatenate([path[:shared], new])
            ends[path] = size
            previous = sequence
        return Tree(token_ids[:size], positions[:size], ends[:size], paths)


def split_into_trees(sequences: list[list[int]], budget: int) -> list[list[int]]:
    """Share out the sequences, by index, over trees of at most `budget` nodes, repeating as few nodes as possible.

    A tree exceeds the budget only to hold one long sequence, or to put half a budget under one long trunk.
    """
    order = sorted(range(len(sequences)), key=sequences.__getitem__)
    lengths = [len(sequences[number]) for number in order]
    shared = [0, *(common_prefix(sequences[a], sequences[b]) for a, b in pairwise(order))]
    best = [(0, 0)]  # for the first n sequences: the least cost, and where their last tree starts
    for last, length in enumerate(lengths):
        options = [(best[last][0] + length + PACK_COST, last)]
        nodes = trunk = length
        for first in range(last - 1, -1, -1):
            nodes += lengths[first] - shared[first + 1]
            trunk = min(trunk, shared[first + 1])
            if nodes > max(budget, trunk + budget // 2):
                break
            options.append((best[first][0] + nodes + PACK_COST, first))
        best.append(min(options))
    trees, end = [], len(order)
    while end:
        trees.append(order[best[end][1] : end])
        end = best[end][1]
    return trees[::-1]
