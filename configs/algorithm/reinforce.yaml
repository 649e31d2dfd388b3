# Works with groups of one. --model.advantage RawReward turns the baseline off.
model:
  advantage: rlmodules.objectives.BatchCentred
  loss: rlmodules.objectives.PolicyGradient
  kl: rlmodules.objectives.KLInReward
