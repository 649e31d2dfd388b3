# Python programs, judged in the sandbox. It needs bubblewrap: see docs/terminal.md.
model:
  group_size: 4
  learning_rate: 1.0e-5
  kl_coef: 0.01
  thinking: null
  sampling: {max_new_tokens: 96}

data:
  task:
    name: coding
    path: configs/coding.jsonl  # a few exercises to try it on: put MBPP, APPS or your own problems here
    examples: 2
  prompts_per_step: 8
  eval_size: 8

trainer:
  max_steps: 20
  val_check_interval: 10
