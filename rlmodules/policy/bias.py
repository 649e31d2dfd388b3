"""The thinking budget's bans and boosts as tensors, for the sampler and the loss alike."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rlmodules.episodes import Bias
from rlmodules.transfers import upload


class SparseBias(NamedTuple):
    """`values` are added to `logits[rows, token_ids]`, before temperature."""

    rows: Tensor
    token_ids: Tensor
    values: Tensor

    @staticmethod
    def of(biases: Sequence[Bias | None], device: torch.device | str = "cpu") -> SparseBias | None:
        entries = [(row, *entry) for row, bias in enumerate(biases) if bias for entry in bias.items()]
        if not entries:
            return None
        return SparseBias(*(upload(column, device) for column in zip(*entries, strict=True)))
