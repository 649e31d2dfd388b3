# The default (DeepSeekMath, arXiv 2402.03300).
model:
  advantage: rlmodules.objectives.GroupNormalised
  loss:
    class_path: rlmodules.objectives.ClippedRatio
    init_args: {clip: 0.2, clip_high: null, average: episode}
  kl: rlmodules.objectives.KLInLoss
  drop_flat_groups: false
data: {oversampling: 1, shaping: null}
