"""The least time that a step could take on this machine, from its measured matmul rate and memory bandwidth."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.trainers import Clock, Result
from benchmarks.workload import Workload
from rlmodules.policy.precision import compute_dtype

PROBE_SECONDS = 5  # long enough to outlast a short burst of other load, which would flatter our share of the limit


@dataclass
class Limits:
    flops: float
    bandwidth: float
    seconds: dict[str, float]
    """Per phase. Only the linear layers count: attention and the rest are taken to be free."""


def _fastest(work: Callable[[], object]) -> float:
    clock = Clock()
    clock.tick()
    while clock.times[-1] - clock.times[0] < PROBE_SECONDS:
        work()
        clock.tick()
    return min(clock.seconds)


def measure(workload: Workload, ours: Result) -> Limits:
    device, dtype = "cuda" if torch.cuda.is_available() else "cpu", compute_dtype(ours.precision)
    size = 8192 if device == "cuda" else 2048
    matrix, memory = torch.randn(size, size, dtype=dtype, device=device), torch.ones(2**28, device=device)
    flops, bandwidth = 2 * size**3 / _fastest(lambda: matrix @ matrix), memory.nbytes / _fastest(memory.sum)

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(workload.model))
    head = model.get_output_embeddings().weight.numel()
    body = sum(layer.weight.numel() for layer in model.modules() if isinstance(layer, torch.nn.Linear)) - head
    forward = 2 * (body * ours.distinct_tokens + head * ours.sampled_tokens) / flops
    reading = ours.decoding_steps * (body + head) * dtype.itemsize / bandwidth
    passes = {"reference": workload.kl_coef > 0, "update": 2 if workload.lora_rank else 3}
    seconds = {"rollout": max(forward, reading)} | {phase: count * forward for phase, count in passes.items()}
    return Limits(flops, bandwidth, seconds)
