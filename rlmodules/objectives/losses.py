"""Policy losses. A step's loss is the sum over trained tokens of `weight * loss`, however it is split into packs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from rlmodules.episodes import Episode
from rlmodules.errors import require
from rlmodules.transfers import upload

MAX_LOG_RATIO = 20.0  # keeps exp() and its gradient finite


@dataclass
class Tokens:
    """The trained tokens of one pack, episode after episode. Every tensor is [tokens]."""

    logprobs: Tensor
    old_logprobs: Tensor
    """The trainer's own first pass of the step, detached."""
    reference_logprobs: Tensor
    """Without a reference, the same as `old_logprobs`."""
    advantages: Tensor
    lengths: list[int]
    """How many of the tokens each episode has. A pack holds whole episodes."""

    @staticmethod
    def of(pack: list[Episode], logprobs: Tensor, old_logprobs: Tensor) -> Tokens:
        reference = [*episode.reference_logprobs for episode in pack]
        return Tokens(
            logprobs,
            old_logprobs,
            upload(reference, logprobs.device, logprobs.dtype) if reference else old_logprobs,
            upload([*episode.advantages for episode in pack], logprobs.device, logprobs.dtype),
            [len(episode.advantages) for episode in pack],
        )

    @property
    def ratio(self) -> Tensor:
        return (self.logprobs - self.old_logprobs).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()

    def per_episode(self, reduce: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        """Each token gets `reduce` of its episode's `values`."""
        return torch.cat([reduce(part).expand_as(part) for part in values.split(self.lengths)])


class Totals(NamedTuple):
    """What a step trains on, over all packs and ranks."""

    episodes: int
    tokens: int
    max_new_tokens: int


Average = Literal["episode", "token", "sum", "constant"]

_DENOMINATORS: dict[Average, Callable[[int, Totals], int]] = {
    "episode": lambda length, totals: totals.episodes * length,
    "token": lambda length, totals: totals.tokens,
    "sum": lambda length, totals: totals.episodes,
    "constant": lambda length, totals: totals.episodes * totals.max_new_tokens,
}


class Loss(ABC):
    """Options that losses share default to null, because a config that changes the class keeps their values.

    Args:
        average: The mean per `episode` or per `token`, or each episode's `sum`, or that over a `constant` length.
    """

    average: Average = "episode"
    needs_advantage = True
    """Tokens with an advantage of 0 have no gradient, so their episodes may skip the model."""

    def __init__(self, average: Average | None = None) -> None:
        self.average = average or self.average

    @abstractmethod
    def __call__(self, tokens: Tokens) -> Tensor:
        """The loss of each token."""

    def weight(self, length: int, totals: Totals) -> float:
        """The weight of each token in an episode of `length` trained tokens."""
        return 1 / _DENOMINATORS[self.average](length, totals)

    def clipped(self, tokens: Tokens) -> Tensor:
        """Whether clipping changed each token's gradient, for `train/clip_fraction`."""
        return torch.zeros_like(tokens.logprobs, dtype=torch.bool)


class PolicyGradient(Loss):
    """REINFORCE (Williams 1992): -A log p, summed per episode."""

    average = "sum"

    def __call__(self, tokens: Tokens) -> Tensor:
        return -tokens.advantages * tokens.logprobs


class ClippedRatio(Loss):
    """PPO's clipped ratio, as in GRPO (DeepSeekMath, arXiv 2402.03300). Clipping needs several updates per step.

    Args:
        clip: How far the ratio may move from 1. Null is 0.2.
        clip_high: How far it may rise, as in DAPO (arXiv 2503.14476). Null is `clip`.
        average: As in `Loss`. Null is `episode`.
    """

    clip = 0.2

    def __init__(
        self, clip: float | None = None, clip_high: float | None = None, average: Average | None = None
    ) -> None:
        super().__init__(average)
        self.clip = self.clip if clip is None else clip
        self.clip_high = self.clip if clip_high is None else clip_high
        require(self.clip > 0 and self.clip_high > 0, "model.loss.clip and model.loss.clip_high must be above 0.")

    def ratio(self, tokens: Tokens) -> Tensor:
        return tokens.ratio

    def __call__(self, tokens: Tokens) -> Tensor:
        ratio = self.ratio(tokens)
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip_high)
        return -torch.minimum(ratio * tokens.advantages, clipped * tokens.advantages)

    def clipped(self, tokens: Tokens) -> Tensor:
        return self(tokens) > -self.ratio(tokens) * tokens.advantages


class SequenceRatio(ClippedRatio):
    """GSPO (arXiv 2507.18071): one ratio per episode, the geometric mean of its tokens' ratios.

    Args:
        clip: How far the ratio may move from 1. Null is 3e-4.
        clip_high: How far it may rise. Null is `clip`.
        average: As in `Loss`. Null is `episode`.
        normalise: False takes the product of the tokens' ratios.
    """

    clip = 3e-4

    def __init__(
        self,
        clip: float | None = None,
        clip_high: float | None = None,
        average: Average | None = None,
        normalise: bool = True,
    ) -> None:
        super().__init__(clip, clip_high, average)
        self.reduce = torch.mean if normalise else torch.sum

    def ratio(self, tokens: Tokens) -> Tensor:
        """The paper's GSPO-token: the episode's value and each token's own gradient, so turns keep their advantages."""
        shared = tokens.per_episode(self.reduce, (tokens.logprobs - tokens.old_logprobs).detach())
        return (shared.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO) + (tokens.logprobs - tokens.logprobs.detach())).exp()


class ClippedWeight(Loss):
    """CISPO (MiniMax-M1, arXiv 2506.13585): -A log p, times the ratio as a capped constant. No token is dropped.

    Args:
        max_weight: The cap on the ratio.
        average: As in `Loss`. Null is `token`.
    """

    average = "token"

    def __init__(self, max_weight: float = 5.0, average: Average | None = None) -> None:
        super().__init__(average)
        require(max_weight >= 1, "model.loss.max_weight caps the ratio itself, so it must be at least 1.")
        self.max_weight = max_weight

    def __call__(self, tokens: Tokens) -> Tensor:
        return -tokens.ratio.detach().clamp(max=self.max_weight) * tokens.advantages * tokens.logprobs

    def clipped(self, tokens: Tokens) -> Tensor:
        return (tokens.ratio > self.max_weight) & (tokens.advantages != 0)
