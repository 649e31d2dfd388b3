# The countdown recipe of E2H (arXiv 2506.06632), for a GPU. Add configs/model/qwen2.5-3b.yaml for its larger model.
model:
  name: Qwen/Qwen2.5-1.5B-Instruct
  system_prompt: >-
    Work out the problem between <think> and </think> first, then give the answer between <answer> and </answer>.
  prefill: "<think>"
  group_size: 8
  learning_rate: 1.0e-6
  rate_schedule: cosine
  kl_coef: 0.001
  sampling: {max_new_tokens: 512}

data:
  task:
    name: countdown
    options: {min_value: 1, max_value: 100, min_target: 1, max_target: 100}
    levels:
      - {min_numbers: 2, max_numbers: 2}
      - {min_numbers: 3, max_numbers: 3}
      - {min_numbers: 4, max_numbers: 4}
      - {min_numbers: 5, max_numbers: 5}
    test_levels:
      - {min_numbers: 6, max_numbers: 6}
  schedule: gaussian
  prompts_per_step: 8

trainer:
  max_steps: 1600
  val_check_interval: 100
