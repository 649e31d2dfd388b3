# Python programs, judged in the sandbox. It needs bubblewrap: see docs/terminal.md.
model:
  group_size: 4
  learning_rate: 1.0e-5
  kl_coef: 0.01
  thinking: null
  sampling: {max_new_tokens: 192}

data:
  task:
    name: coding
    path: google-research-datasets/mbpp  # or your own file or folder
    examples: 2
  prompts_per_step: 8
  eval_size: 32

trainer:
  max_steps: 40
  val_check_interval: 20
