# Compares schedules on a CPU: add --data.schedule NAME and --seed_everything N.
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
      - {min_numbers: 4, max_numbers: 4, max_value: 20}
    test_levels:
      - {min_numbers: 2, max_numbers: 2, min_value: 51, max_value: 99, max_target: 200}
  prompts_per_step: 16

trainer:
  max_steps: 30
  limit_val_batches: 0
