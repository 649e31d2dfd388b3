# Shard the weights, gradients, optimiser state and reference over every GPU of the machine.
# On a CPU, add --trainer.devices N.
trainer:
  strategy: fsdp
  devices: auto
