# Every config inherits this file, and holds only what differs from it.
# Options left out here take their constructor's default: see `python main.py fit --help`.
seed_everything: 0

model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  thinking: {min_tokens: 0, max_tokens: null, train: true}
  advantage: rlmodules.objectives.GroupNormalised
  loss: rlmodules.objectives.ClippedRatio
  kl: rlmodules.objectives.KLInLoss

data:
  task: {name: countdown}
  schedule: balanced

trainer:
  max_steps: 100
  devices: 1
  precision: null  # by hardware
  gradient_clip_val: 1.0
  val_check_interval: 50
  num_sanity_val_steps: -1  # a whole validation of the untrained model
  logger: false  # metrics.csv is written by a callback, whatever the logger
  log_every_n_steps: 1
  enable_model_summary: false
  inference_mode: false  # FSDP cannot gather weights under it

callbacks:
  metrics: callbacks.MetricsFile
  rollouts: callbacks.RolloutLog
  report: callbacks.Report
  checkpoints: callbacks.Checkpoints
  export: callbacks.Export
  progress: callbacks.Progress
  results: callbacks.Results
  summary: callbacks.Summary
