# Works with groups of one. --model.advantage RawReward turns the baseline off.
model:
  advantage: rlmodules.objectives.BatchCentred
  loss:
    class_path: rlmodules.objectives.PolicyGradient
    init_args: {average: sum}
  kl:
    class_path: rlmodules.objectives.KLInReward
    init_args: {summed: false}
  drop_flat_groups: false
data: {oversampling: 1, shaping: null}
