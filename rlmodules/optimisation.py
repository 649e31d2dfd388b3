"""The trained weights: their optimiser, its rate at each step, gradient clipping, and what a checkpoint holds."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from rlmodules.checkpoint_io import FORMAT_VERSION
from rlmodules.errors import ConfigError, RunError, require
from rlmodules.policy import Policy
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


class OptimisedModule(LightningModule):
    """Manual optimisation of a policy, with any number of updates in a step. See `ReinforcementModule`'s arguments."""

    name: str
    policy: Policy

    def __init__(
        self,
        optimizer: type[Optimizer],
        options: dict[str, Any],
        learning_rate: float,
        rate_schedule: RateSchedule,
        warmup_steps: int,
        gradient_clip_val: float | None,
        gradient_clip_algorithm: str | None,
    ) -> None:
        super().__init__()
        require((gradient_clip_val or 0) >= 0, "trainer.gradient_clip_val must not be negative.")
        require(gradient_clip_algorithm in (None, "norm", "value"), "gradient_clip_algorithm is norm or value.")
        require("lr" not in options, "Set the rate with model.learning_rate, not lr.")
        self.automatic_optimization = False
        self.optimizer_class, self.optimizer_options = optimizer, options | {"lr": learning_rate}
        self.learning_rate, self.rate_schedule, self.warmup_steps = learning_rate, rate_schedule, warmup_steps
        self.gradient_clip_val, self.gradient_clip_algorithm = gradient_clip_val, gradient_clip_algorithm

    def configure_optimizers(self) -> Optimizer:
        parameters = list(self.policy.trained_parameters().values())
        return build_optimizer(self.optimizer_class, parameters, self.optimizer_options, self._scales_gradients)

    def on_fit_start(self) -> None:
        """A run ends by its steps alone, because Lightning counts an epoch that an earlier end cut short as whole."""
        loop = self.trainer.fit_loop
        if loop.max_epochs != -1:
            loop.epoch_loop.max_steps, loop.max_epochs = int(self.trainer.estimated_stepping_batches), -1

    def _update(self, last: bool) -> dict[str, float]:
        optimizer: Any = self.optimizers()
        steps = int(self.trainer.estimated_stepping_batches)
        rate = self.learning_rate * rate_factor(self.rate_schedule, self.global_step, steps, self.warmup_steps)
        for group in optimizer.param_groups:
            group.update(optimizer.optimizer.defaults, lr=rate)  # a checkpoint brings back its old options too
        if last:  # Lightning counts the calls of its wrapper as steps
            optimizer.step()
        else:
            self.trainer.strategy.optimizer_step(optimizer.optimizer, lambda: None)
        optimizer.zero_grad()
        return {"learning_rate": rate, "grad_norm": self.grad_norm}

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        parameters = list(self.policy.trained_parameters().values())
        self.grad_norm = clip_gradients(parameters, self.gradient_clip_val, self.gradient_clip_algorithm)
        if not math.isfinite(self.grad_norm) and not self._scales_gradients:
            raise RunError(f"The gradient of step {self.global_step} is not finite. The weights were not updated.")

    @property
    def _scales_gradients(self) -> bool:
        return getattr(self.trainer.precision_plugin, "scaler", None) is not None

    # Checkpoints hold only trained weights. The reference and a frozen base come from `name` again.

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:  # type: ignore[override]
        return {name: parameter.detach() for name, parameter in self.policy.trained_parameters().items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        weights = self.state_dict()
        shapes = [{name: tensor.shape for name, tensor in state.items()} for state in (weights, state_dict)]
        require(
            shapes[0] == shapes[1], f"The checkpoint's weights are not those of '{self.name}' with this model.lora."
        )
        for name, weight in weights.items():
            weight.copy_(state_dict[name])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["format_version"] = FORMAT_VERSION
        checkpoint["fingerprint"] = self.policy.pretrained.fingerprint
