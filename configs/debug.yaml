# Every part of the loop on the real model, in under a minute. It is too short to learn.
model:
  group_size: 4
  learning_rate: 1.0e-5
  kl_coef: 0.01
  thinking: {min_tokens: 2, max_tokens: 12}
  sampling: {max_new_tokens: 32}

data:
  task:
    name: countdown
    examples: 2
    levels:
      - {min_numbers: 2, max_numbers: 2, max_value: 20}
  prompts_per_step: 2
  eval_size: 4

trainer:
  max_steps: 2
