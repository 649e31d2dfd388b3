"""The optimiser, its rate at each step, and gradient clipping."""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import nn
from torch.optim import AdamW, Optimizer

from rlmodules.errors import ConfigError
from rlmodules.policy.copies import whole

RateSchedule = Literal["constant", "linear", "cosine"]

_DECAYS: dict[RateSchedule, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def rate_factor(schedule: RateSchedule, step: int, steps: int, warmup_steps: int) -> float:
    """A function of the step alone, so a resumed run follows the config it is given. No step has a rate of 0."""
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return _DECAYS[schedule]((step - warmup_steps) / (steps - warmup_steps))


def build_optimizer(
    optimizer: type[Optimizer], parameters: list[nn.Parameter], options: dict[str, Any], scaled: bool
) -> Optimizer:
    if optimizer is AdamW and not scaled:  # a fused step unscales fp16 gradients itself, too late to clip them
        options = {"fused": not options.get("foreach")} | options
    try:
        return optimizer(parameters, **options)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"model.optimizer_options: {error}") from error


def clip_gradients(parameters: list[nn.Parameter], limit: float | None, algorithm: str | None) -> float:
    """Returns the norm before clipping, over all shards."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    norm = whole(nn.utils.get_total_norm(gradients)).item()
    if limit and algorithm == "value":
        for gradient in gradients:
            gradient.clamp_(-limit, limit)
    elif limit and norm > limit:
        torch._foreach_mul_(gradients, limit / (norm + 1e-6))
    return norm
