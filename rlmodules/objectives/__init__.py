from rlmodules.objectives.advantages import Advantage, BatchCentred, GroupNormalised, RawReward
from rlmodules.objectives.kl import KL, KLInLoss, KLInReward
from rlmodules.objectives.losses import ClippedRatio, Loss, PolicyGradient, Tokens

__all__ = [
    "KL",
    "Advantage",
    "BatchCentred",
    "ClippedRatio",
    "GroupNormalised",
    "KLInLoss",
    "KLInReward",
    "Loss",
    "PolicyGradient",
    "RawReward",
    "Tokens",
]
