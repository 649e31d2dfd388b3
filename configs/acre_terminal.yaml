# ACRE (on, off or undetermined?) in a sandboxed terminal. It needs bubblewrap: see docs/terminal.md.
model:
  group_size: 4
  learning_rate: 2.0e-5
  kl_coef: 0.01
  thinking: {min_tokens: 0, max_tokens: 24}
  sampling: {max_new_tokens: 64}

data:
  task:
    name: acre
    examples: 2
    terminal: true
    max_turns: 3
  prompts_per_step: 8
  eval_size: 64

trainer:
  max_steps: 40
  val_check_interval: 20
