# Samples twice the problems, drops flat groups and penalises overlong turns (arXiv 2503.14476).
model:
  advantage: rlmodules.objectives.GroupNormalised
  loss:
    class_path: rlmodules.objectives.ClippedRatio
    init_args: {clip: 0.2, clip_high: 0.28, average: token}
  kl: rlmodules.objectives.KLInLoss
  drop_flat_groups: true
data:
  oversampling: 2
  shaping: {length: {weight: 1, free: 0.8}}
