# Weights & Biases: the config, the metrics and a table of rollouts.
# It needs `wandb login`, or WANDB_MODE=offline.
trainer:
  callbacks+: callbacks.Wandb
