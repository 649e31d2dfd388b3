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


def _others(rewards: Tensor) -> Tensor:
    """How many other episodes of each row have a reward, and at least 1."""
    return (rewards.isfinite().sum(dim=-1, keepdim=True) - 1).clamp(min=1)


class GroupNormalised(Advantage):
    """GRPO (DeepSeekMath, arXiv 2402.03300): (r - group mean) / (group sample std + 1e-4)."""

    min_group_size = 2

    def __call__(self, rewards: Tensor) -> Tensor:
        deviations = centred(rewards)
        std = (deviations.square().nansum(dim=-1, keepdim=True) / _others(rewards)).sqrt()
        return deviations / (std + 1e-4)


class GroupCentred(Advantage):
    """Dr. GRPO (arXiv 2503.20783): r - group mean."""

    min_group_size = 2

    def __call__(self, rewards: Tensor) -> Tensor:
        return centred(rewards)


class LeaveOneOut(Advantage):
    """RLOO (arXiv 2402.14740): r minus the mean of the group's other episodes."""

    min_group_size = 2

    def __call__(self, rewards: Tensor) -> Tensor:
        others = _others(rewards)
        return centred(rewards) * (others + 1) / others


class BatchCentred(Advantage):
    """REINFORCE with a baseline: r minus the mean of the step."""

    def __call__(self, rewards: Tensor) -> Tensor:
        return centred(rewards.flatten()).view_as(rewards)


class RawReward(Advantage):
    """REINFORCE with advantages off: r itself."""

    def __call__(self, rewards: Tensor) -> Tensor:
        return rewards
