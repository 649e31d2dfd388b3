"""The three terms of the loss, added up."""

from dataclasses import dataclass

from torch import Tensor

from rlmodules.episodes import Episode
from rlmodules.objectives.kl import KL
from rlmodules.objectives.losses import Loss, Tokens, Totals
from rlmodules.transfers import upload


@dataclass
class Objective:
    loss: Loss
    kl: KL
    kl_coef: float
    entropy_coef: float

    def __call__(self, tokens: Tokens, entropies: Tensor, totals: Totals) -> Tensor:
        """Each token's share of the step's loss. KL is averaged as the policy loss is, and entropy over tokens."""
        weights = [*([self.loss.weight(length, totals)] * length) for length in tokens.lengths]
        losses = self.loss(tokens) + self.kl_coef * self.kl.loss(tokens)
        return upload(weights, losses.device, losses.dtype) * losses - self.entropy_coef * entropies / totals.tokens

    def has_gradient(self, episode: Episode) -> bool:
        return any(episode.advantages) or bool(self.kl_coef or self.entropy_coef) or not self.loss.needs_advantage
