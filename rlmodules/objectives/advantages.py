"""From rewards to advantages."""

from abc import ABC, abstractmethod

from torch import Tensor


class Advantage(ABC):
    min_group_size = 1
    """Smaller groups would give no gradient, so they are refused."""

    @abstractmethod
    def __call__(self, rewards: Tensor) -> Tensor:
        """[groups, group size] -> the same shape, over all ranks. A missing reward is NaN, and its result is unused."""


def centred(rewards: Tensor) -> Tensor:
    """Each row minus its mean. Equal rewards give exactly 0, though their mean may be a rounding error off."""
    shifted = rewards - rewards.nanmedian(dim=-1, keepdim=True).values
    return shifted - shifted.nanmean(dim=-1, keepdim=True)


class GroupNormalised(Advantage):
    """GRPO (DeepSeekMath, arXiv 2402.03300): (r - group mean) / (group sample std + 1e-4)."""

    min_group_size = 2

    def __call__(self, rewards: Tensor) -> Tensor:
        deviations = centred(rewards)
        others = (rewards.isfinite().sum(dim=-1, keepdim=True) - 1).clamp(min=1)
        std = (deviations.square().nansum(dim=-1, keepdim=True) / others).sqrt()
        return deviations / (std + 1e-4)


class BatchCentred(Advantage):
    """REINFORCE with a baseline: r minus the mean of the step."""

    def __call__(self, rewards: Tensor) -> Tensor:
        return centred(rewards.flatten()).view_as(rewards)


class RawReward(Advantage):
    """REINFORCE with advantages off: r itself."""

    def __call__(self, rewards: Tensor) -> Tensor:
        return rewards
