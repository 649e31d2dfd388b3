from rlmodules.objectives.advantages import (
    Advantage,
    BatchCentred,
    GroupCentred,
    GroupNormalised,
    LeaveOneOut,
    RawReward,
)
from rlmodules.objectives.kl import KL, KLInLoss, KLInReward
from rlmodules.objectives.losses import ClippedRatio, ClippedWeight, Loss, PolicyGradient, SequenceRatio, Tokens, Totals
from rlmodules.objectives.objective import Objective

__all__ = [
    "KL",
    "Advantage",
    "BatchCentred",
    "ClippedRatio",
    "ClippedWeight",
    "GroupCentred",
    "GroupNormalised",
    "KLInLoss",
    "KLInReward",
    "LeaveOneOut",
    "Loss",
    "Objective",
    "PolicyGradient",
    "RawReward",
    "SequenceRatio",
    "Tokens",
    "Totals",
]
