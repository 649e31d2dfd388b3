# REINFORCE with one episode a problem, on a 135M model and a CPU: it reverses a list of words.
model:
  advantage: rlmodules.objectives.BatchCentred
  loss: rlmodules.objectives.PolicyGradient
  group_size: 1
  learning_rate: 2.0e-5
  warmup_steps: 3
  rate_schedule: linear
  thinking: null
  sampling: {max_new_tokens: 32, temperature: 0.7}

data:
  task:
    name: word_sequence_reversal
    examples: 4
    levels:
      - {min_words: 2, max_words: 3}
    test_levels:
      - {min_words: 4, max_words: 4}
  prompts_per_step: 32

trainer:
  max_steps: 30
  val_check_interval: 10
