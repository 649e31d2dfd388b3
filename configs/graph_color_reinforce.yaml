# REINFORCE on a 4-bit model with adapters, for a GPU. The thinking is short and gets no loss.
model:
  name: Qwen/Qwen3-4B
  quantization: 4bit
  lora: {rank: 32, alpha: 64}
  advantage: rlmodules.objectives.BatchCentred
  loss: rlmodules.objectives.PolicyGradient
  kl: rlmodules.objectives.KLInReward
  kl_coef: 0.1
  learning_rate: 3.0e-4
  group_size: 1
  thinking: {min_tokens: 20, max_tokens: 64, train: false}
  sampling: {max_new_tokens: 128, temperature: 0.7}

data:
  task:
    name: graph_color
    levels:  # larger graphs' answers do not fit after the thinking
      - {min_num_vertices: 5, max_num_vertices: 7, edge_probability: 0.4}
