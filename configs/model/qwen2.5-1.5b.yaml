# An overlay for a GPU. docs/scaling.md gives its memory.
model:
  name: Qwen/Qwen2.5-1.5B-Instruct
  learning_rate: 1.0e-6
  prefill: "<think>"
  thinking: {min_tokens: 0, max_tokens: 448}
  sampling: {max_new_tokens: 512}
