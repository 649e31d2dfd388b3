# One ratio per episode (arXiv 2507.18071). It differs from GRPO with model.updates_per_step above 1.
model:
  advantage: rlmodules.objectives.GroupNormalised
  loss:
    class_path: rlmodules.objectives.SequenceRatio
    init_args: {clip: 3.0e-4, clip_high: 4.0e-4, average: episode, normalise: true}
  kl: rlmodules.objectives.KLInLoss
  drop_flat_groups: false
data: {oversampling: 1, shaping: null}
