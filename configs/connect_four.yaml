# Connect Four against opponents of rising strength. Its games are long, so a GPU suits it better than a CPU.
model:
  group_size: 8
  learning_rate: 1.0e-5
  warmup_steps: 3
  thinking: null
  prefill: "I take column "  # the next token is then a digit, so a move is one token
  sampling: {max_new_tokens: 1}

data:
  task:
    name: connect_four
    levels:
      - {opponent: random}
      - {opponent: search, depth: 2}
      - {opponent: search, depth: 4}
    test_levels:
      - {opponent: search, depth: 6}
  schedule: gaussian
  prompts_per_step: 4
  eval_size: 64

trainer:
  max_steps: 300
  val_check_interval: 100
