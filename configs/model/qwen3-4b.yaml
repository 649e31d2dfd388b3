# An overlay for a GPU. docs/scaling.md gives its memory.
# Training every weight takes more than one 80 GB card: add configs/hardware/fsdp.yaml or --model.lora.rank 32.
model:
  name: Qwen/Qwen3-4B
  system_prompt: null
  prefill: ""  # Qwen3 opens its own thinking block
  learning_rate: 1.0e-6
  thinking: {min_tokens: 0, max_tokens: 448}
  sampling: {max_new_tokens: 512, batch_size: 64}
  gradient_checkpointing: true
