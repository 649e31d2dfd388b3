# GRPO that divides by neither a group's spread nor an episode's length (arXiv 2503.20783).
model:
  advantage: rlmodules.objectives.GroupCentred
  loss:
    class_path: rlmodules.objectives.ClippedRatio
    init_args: {clip: 0.2, clip_high: null, average: constant}
  kl: rlmodules.objectives.KLInLoss
  drop_flat_groups: false
data: {oversampling: 1, shaping: null}
