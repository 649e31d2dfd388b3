model:
  advantage: rlmodules.objectives.GroupNormalised
  loss: rlmodules.objectives.ClippedRatio
  kl: rlmodules.objectives.KLInLoss
