# BlocksWorld on a 135M model: plans of 1, 2, 4 and 6 actions, easy to hard, and of 8 for testing.
model:
  group_size: 4
  learning_rate: 2.0e-5
  warmup_steps: 3
  kl_coef: 0.01
  thinking: {min_tokens: 0, max_tokens: 32}
  sampling: {max_new_tokens: 160}

data:
  task:
    name: blocksworld
    examples: 4
  schedule: gaussian
  prompts_per_step: 8
  eval_size: 32

trainer:
  max_steps: 60
  val_check_interval: 30
