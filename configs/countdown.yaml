# Countdown on a 135M model, sized for a laptop's CPU.
model:
  group_size: 4
  learning_rate: 2.0e-5
  warmup_steps: 3
  rate_schedule: linear
  kl_coef: 0.01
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
    init_args: {mu_exp: 4.0, sigma: 0.35, min_prob: 0.05}
  prompts_per_step: 16
  eval_size: 256

trainer:
  max_steps: 60
  val_check_interval: 30
