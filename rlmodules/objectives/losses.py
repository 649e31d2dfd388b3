"""Policy losses. A step's loss is the sum over trained tokens of `weight * loss`, however it is split into packs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from rlmodules.episodes import Episode
from rlmodules.errors import require

MAX_LOG_RATIO = 20.0  # keeps exp() and its gradient finite


@dataclass
class Tokens:
    """The trained tokens of one pack. Every field is [tokens]."""

    logprobs: Tensor
    old_logprobs: Tensor
    """The trainer's own first pass of the step, detached."""
    reference_logprobs: Tensor
    """Without a reference, the same as `old_logprobs`."""
    advantages: Tensor

    @staticmethod
    def of(pack: list[Episode], logprobs: Tensor, old_logprobs: Tensor) -> "Tokens":
        reference = [logprob for episode in pack for logprob in episode.reference_logprobs]
        advantages = logprobs.new_tensor([advantage for episode in pack for advantage in episode.advantages])
        return Tokens(logprobs, old_logprobs, logprobs.new_tensor(reference) if reference else old_logprobs, advantages)

    @property
    def ratio(self) -> Tensor:
        return (self.logprobs - self.old_logprobs).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()


class Loss(ABC):
    @abstractmethod
    def __call__(self, tokens: Tokens) -> Tensor:
        """The loss of each token."""

    @abstractmethod
    def weight(self, length: int, episodes: int, tokens: int) -> float:
        """The weight of each token in an episode of `length` trained tokens. The totals cover all ranks."""

    def weights(self, pack: list[Episode], episodes: int, tokens: int) -> Tensor:
        lengths = [len(episode.advantages) for episode in pack]
        weights = torch.tensor([self.weight(length, episodes, tokens) for length in lengths])
        return weights.repeat_interleave(torch.tensor(lengths))


class ClippedRatio(Loss):
    """PPO's clipped ratio, averaged per episode as in GRPO (DeepSeekMath, arXiv 2402.03300).

    Args:
        clip: How far the ratio may move from 1. It only acts with several updates per step.
    """

    def __init__(self, clip: float = 0.2) -> None:
        require(clip > 0, "model.loss.clip must be above 0.")
        self.clip = clip

    def __call__(self, tokens: Tokens) -> Tensor:
        ratio = tokens.ratio
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        return -torch.minimum(ratio * tokens.advantages, clipped * tokens.advantages)

    def weight(self, length: int, episodes: int, tokens: int) -> float:
        return 1 / (length * episodes)


class PolicyGradient(Loss):
    """REINFORCE (Williams 1992): -A log p, summed per episode."""

    def __call__(self, tokens: Tokens) -> Tensor:
        return -tokens.advantages * tokens.logprobs

    def weight(self, length: int, episodes: int, tokens: int) -> float:
        return 1 / episodes
