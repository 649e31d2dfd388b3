"""The thinking budget's bans and boosts as tensors, for the sampler and the loss alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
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
        if not (by_row := {row: bias for row, bias in enumerate(biases) if bias}):
            return None
        rows = np.repeat(list(by_row), list(map(len, by_row.values())))
        token_ids = np.fromiter((*bias for bias in by_row.values()), np.int64)
        values = np.fromiter((*bias.values() for bias in by_row.values()), np.float32)
        return SparseBias(*(upload(column, device) for column in (rows, token_ids, values)))
