"""Two ways to compute the log-probs of trained tokens: over a prefix tree, and over a padded batch."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlmodules.episodes import Episode
from rlmodules.policy.attention import TreeLayout
from rlmodules.policy.bias import SparseBias
from rlmodules.policy.logprobs import LOWEST, Targets, chunked_logprobs
from rlmodules.policy.precision import autocast
from rlmodules.policy.tree import Tree, split_into_trees
from rlmodules.transfers import upload

Pack = list[Episode]
"""A micro-batch: the episodes of one forward pass."""


def _inputs(episodes: list[Episode]) -> list[list[int]]:
    """Each stream up to its last trained token, which predicts nothing that we need."""
    return [episode.token_ids[: episode.trained_positions[-1]] for episode in episodes]


@contextmanager
def _sparse_gradient(embedding: Any) -> Iterator[None]:
    """On a CPU, add only the rows of a pack's tokens to an existing gradient, which stays dense."""
    embedding.sparse = embedding.weight.is_cpu and embedding.weight.is_leaf and embedding.weight.grad is not None
    try:
        yield
    finally:
        embedding.sparse = False


class LogprobPass(nn.Module, ABC):
    """FSDP's root: whatever reads a weight happens inside `forward`."""

    def __init__(self, model: Any, temperature: float, dtype: torch.dtype) -> None:
        super().__init__()
        self.model, self.temperature, self.dtype = model, temperature, dtype

    @abstractmethod
    def split(self, episodes: list[Episode], tokens_per_pack: int) -> list[Pack]: ...

    @abstractmethod
    def logprobs(self, pack: Pack, device: torch.device, with_entropy: bool) -> tuple[Tensor, Tensor]: ...

    def forward(self, pack: Pack, with_entropy: bool = False) -> tuple[Tensor, Tensor]:
        """The log-prob of each trained token, episode after episode, under the distribution that sampled it.

        The second result is that distribution's entropy, or 0 unless it is asked for.
        """
        device = self.model.get_input_embeddings().weight.device
        with autocast(device, self.dtype):
            return self.logprobs(pack, device, with_entropy)

    def _targets(self, pack: Pack, paths: list[np.ndarray], device: torch.device) -> tuple[Tensor, Targets]:
        """The distinct nodes that predict a trained token, and what they predict. `paths` gives each token's node."""
        before = [path[np.array(episode.trained_positions) - 1] for episode, path in zip(pack, paths, strict=True)]
        nodes, firsts, rows = np.unique(np.concatenate(before), return_index=True, return_inverse=True)
        biases = [*compress(episode.biases, episode.trained) for episode in pack]
        bias = SparseBias.of([biases[first] for first in firsts.tolist()])
        token_ids = torch.tensor([*compress(episode.token_ids, episode.trained) for episode in pack])
        return upload(nodes, device), Targets(torch.from_numpy(rows), token_ids, bias, self.temperature)


class TreePass(LogprobPass):
    def split(self, episodes: list[Episode], tokens_per_pack: int) -> list[Pack]:
        return [[episodes[number] for number in tree] for tree in split_into_trees(_inputs(episodes), tokens_per_pack)]

    def logprobs(self, pack: Pack, device: torch.device, with_entropy: bool) -> tuple[Tensor, Tensor]:
        tree = Tree.of(_inputs(pack))
        nodes, targets = self._targets(pack, tree.paths, device)
        targets.with_entropy = with_entropy
        with _sparse_gradient(self.model.get_input_embeddings()):
            hidden = TreeLayout(tree, device, nodes).run(self.model)
        return chunked_logprobs(hidden, self.model.get_output_embeddings().weight, targets, self.dtype)


class StockPass(LogprobPass):
    """Serves any architecture: the model's own logits, with padding on the right, where no real token sees it."""

    def split(self, episodes: list[Episode], tokens_per_pack: int) -> list[Pack]:
        packs: list[Pack] = []
        for episode in sorted(episodes, key=lambda episode: -len(episode.token_ids)):
            if not packs or (len(packs[-1]) + 1) * len(packs[-1][0].token_ids) > tokens_per_pack:
                packs.append([])
            packs[-1].append(episode)
        return packs

    def logprobs(self, pack: Pack, device: torch.device, with_entropy: bool) -> tuple[Tensor, Tensor]:
        input_ids = nn.utils.rnn.pad_sequence([torch.tensor(row) for row in _inputs(pack)], batch_first=True)
        nodes, targets = self._targets(pack, list(np.arange(input_ids.numel()).reshape(input_ids.shape)), device)
        targets = targets.on(device)
        logits = self.model(input_ids=input_ids.to(device), use_cache=False).logits
        logits = logits.flatten(0, 1).index_select(0, nodes).float()
        if bias := targets.bias:
            logits = logits.index_put((bias.rows, bias.token_ids), bias.values, accumulate=True)
        logprobs = (logits / self.temperature).log_softmax(dim=-1)
        picked = logprobs[targets.rows, targets.token_ids]
        if not with_entropy:
            return picked, torch.zeros_like(picked)
        return picked, -(logprobs.exp() * logprobs.clamp(min=LOWEST)).sum(dim=-1)[targets.rows]
