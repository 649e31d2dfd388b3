# GSM8K from the hub. For AQuA, MATH or your own questions, add --data.task.path FILE: see docs/files.md.
model:
  group_size: 4
  learning_rate: 1.0e-5
  warmup_steps: 3
  kl_coef: 0.01
  thinking: {min_tokens: 0, max_tokens: 160}
  sampling: {max_new_tokens: 256}

data:
  task:
    name: math
    path: openai/gsm8k:main
    examples: 2
  prompts_per_step: 8
  eval_size: 64

trainer:
  max_steps: 60
  val_check_interval: 30
