# REINFORCE with the group's other episodes as its baseline (arXiv 2402.14740).
model:
  advantage: rlmodules.objectives.LeaveOneOut
  loss:
    class_path: rlmodules.objectives.PolicyGradient
    init_args: {average: sum}
  kl:
    class_path: rlmodules.objectives.KLInReward
    init_args: {summed: true}
  drop_flat_groups: false
data: {oversampling: 1, shaping: null}
