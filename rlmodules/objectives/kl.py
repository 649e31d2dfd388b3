"""Where the KL divergence from the reference acts. k1 and k3 are Schulman's estimators."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rlmodules.objectives.losses import MAX_LOG_RATIO, Tokens


def k3(tokens: Tokens) -> Tensor:
    log_ratio = (tokens.reference_logprobs - tokens.logprobs).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
    return log_ratio.expm1() - log_ratio


class KL:
    """Measures the divergence without acting on it. Both results are multiplied by `kl_coef`."""

    def loss(self, tokens: Tokens) -> Tensor:
        """Added to the loss of each token."""
        return torch.zeros_like(tokens.logprobs)

    def penalties(self, logprobs: Callable[[], Sequence[Tensor]], reference: Sequence[Tensor]) -> list[float]:
        """Taken off each episode's reward. Calling `logprobs` costs a forward pass of the policy."""
        return [0.0] * len(reference)


class KLInLoss(KL):
    """k3 times the ratio. The ratio is 1, but its gradient turns k3's forward KL into KL(policy || reference)."""

    def loss(self, tokens: Tokens) -> Tensor:
        return k3(tokens) * tokens.ratio


class KLInReward(KL):
    """k1, averaged over the episode's trained tokens.

    Args:
        summed: Take the sum, which is the KL of whole episodes, as in RLOO.
    """

    def __init__(self, summed: bool = False) -> None:
        self.reduce = torch.sum if summed else torch.mean

    def penalties(self, logprobs: Callable[[], Sequence[Tensor]], reference: Sequence[Tensor]) -> list[float]:
        return [self.reduce(ours - theirs).item() for ours, theirs in zip(logprobs(), reference, strict=True)]
