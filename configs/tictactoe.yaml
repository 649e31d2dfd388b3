# Tic-tac-toe against a random opponent on a 135M model, sized for a laptop's CPU.
model:
  group_size: 8
  learning_rate: 2.0e-5
  warmup_steps: 3
  rate_schedule: linear
  thinking: null
  prefill: "I take cell "  # the next token is then a digit, so a move is one token
  sampling: {max_new_tokens: 1}

data:
  task:
    name: tictactoe
    levels:
      - {opponent: random}
  prompts_per_step: 4
  eval_size: 384

trainer:
  max_steps: 60
  val_check_interval: 60
