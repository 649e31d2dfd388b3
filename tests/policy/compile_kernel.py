"""Compiles the decoding kernel for GPUs that need not be there, and prints the shared memory of each as JSON.

Takes a JSON list of [compute capability, dtype, head size]. Triton's interpreter must be off.
"""

import json
import sys
from types import SimpleNamespace
from unittest.mock import patch

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from rlmodules.policy.cache_kernel import _attend, attend_to_cache


def shared_bytes(capability, dtype, size):
    def only_compile(*args, warmup, **options):
        kernels.append(launch(*args, warmup=True, **options))

    def zeros(*shape):
        return torch.zeros(*shape, size, dtype=getattr(torch, dtype))

    kernels, launch = [], _attend.run
    gpu = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: capability,
        get_current_stream=lambda device: 0,
    )
    driver.set_active(gpu)
    tiers, places = [[zeros(2, owners, 5) for owners in (1, 2, 4)]] * 2, [torch.zeros(4, dtype=torch.int64)] * 4
    with patch.object(_attend, "run", only_compile):
        attend_to_cache(zeros(4, 12), (zeros(4, 2), zeros(4, 2)), tiers, places, 100)
    return kernels[0].metadata.shared


if __name__ == "__main__":
    print(json.dumps([shared_bytes(*case) for case in json.loads(sys.argv[1])]))
