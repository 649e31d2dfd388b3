# Countdown on a 135M model, for about an hour of one CPU core.
model:
  group_size: 4
  learning_rate: 2.0e-5
  warmup_steps: 3
  rate_schedule: linear
  thinking: {min_tokens: 4, max_tokens: 20}
  sampling: {max_new_tokens: 48}

data:
  task:
    name: countdown
    examples: 8
    levels:
      - {min_numbers: 2, max_numbers: 2, max_value: 50}
      - {min_numbers: 3, max_numbers: 3, max_value: 20}
  schedule:
    class_path: gaussian
    init_args: {mu_exp: 1.0, sigma: 0.35, min_prob: 0.25}
  prompts_per_step: 16

trainer:
  max_steps: 200
  val_check_interval: 50
