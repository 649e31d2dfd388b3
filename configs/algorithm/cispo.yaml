# Caps a token's weight and keeps its gradient (MiniMax-M1, arXiv 2506.13585).
model:
  advantage: rlmodules.objectives.GroupNormalised
  loss:
    class_path: rlmodules.objectives.ClippedWeight
    init_args: {max_weight: 5, average: token}
  kl: rlmodules.objectives.KLInLoss
  drop_flat_groups: false
data: {oversampling: 1, shaping: null}
