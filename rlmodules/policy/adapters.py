"""LoRA through peft. The reference is the same base with other adapter scales, so the base exists once."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor, nn
lazy from peft import LoraConfig, PeftModel, get_peft_model
lazy from peft.tuners.lora import Linear as LoraLinear
lazy from peft.tuners.lora import LoraLayer

from rlmodules.errors import ConfigError, require
from rlmodules.policy.loading import Pretrained
from rlmodules.policy.overrides import override_forward

TRAINED, FROZEN = "default", "reference"


@dataclass
class LoRA:
    """Train a low-rank adapter on a frozen base. If `model.name` is an adapter, training continues that one.

    Args:
        rank: Null is 16, or the rank of the adapter that is continued.
        alpha: The update is scaled by alpha / rank. Null is twice the rank.
        target_modules: Names of the layers to adapt. Null is every linear layer but the output layer.
    """

    rank: int | None = None
    alpha: float | None = None
    target_modules: list[str] | None = None

    def __post_init__(self) -> None:
        require(self.rank is None or self.rank >= 1, "model.lora.rank must be at least 1.")
        require(self.alpha is None or self.alpha > 0, "model.lora.alpha must be above 0.")

    def check(self, pretrained: Pretrained) -> None:
        """An adapter that is continued keeps its shape."""
        if (saved := pretrained.adapter_config) is None:
            return
        extras = ["modules_to_save", "use_dora", "trainable_token_indices", "lora_bias", "ensure_weight_tying"]
        extras += [field.name for field in fields(saved) if field.metadata.get("is_lora_variant")]
        require(
            saved.peft_type == "LORA" and saved.bias == "none" and not any(getattr(saved, key) for key in extras),
            f"Only a plain LoRA adapter can be continued, and '{pretrained.name}' is not one. Merge it first.",
        )
        for name, ours, theirs in ("rank", self.rank, saved.r), ("alpha", self.alpha, saved.lora_alpha):
            require(
                ours in (None, theirs),
                f"model.lora.{name} is {ours}, but the adapter '{pretrained.name}' has {theirs}. "
                "Leave it out, or start from merged weights.",
            )
        require(
            self.target_modules is None or set(self.target_modules) == set(saved.target_modules),
            f"model.lora.target_modules differs from the adapter '{pretrained.name}'. Leave it out.",
        )


def add_adapter(model: Any, lora: LoRA, pretrained: Pretrained) -> Any:
    """Adapt `model` in place, and return peft's wrapper around it."""
    adapted = _new_adapter(model, lora) if pretrained.adapter_config is None else _saved_adapter(model, pretrained)
    for layer in model.modules():
        if hasattr(layer, "lora_A") and type(layer).__name__ in ("Linear", "Linear4bit") and not layer.lora_variant:
            override_forward(layer, _forward)
    return adapted


def reads_linear_weights(module: nn.Module) -> bool:
    """Whether this is a layer that still has peft's `forward`, which may read its children's weights."""
    return hasattr(module, "lora_A") and not hasattr(module, "stock_forward")


def _forward(layer: Any, x: Tensor, **kwargs: Any) -> Tensor:
    """In place of peft's, which scales the wide result, and computes an adapter whose scale is 0.

    The base comes last, so that recomputation can stop before its matmul.
    """
    if kwargs or layer.disable_adapters or layer.merged:
        return layer.stock_forward(x, **kwargs)
    updates = [layer.lora_B[name](layer.lora_A[name](x) * layer.scaling[name]) for name in _active(layer)]
    base = layer.base_layer
    if not updates or type(base) is not nn.Linear or base.bias is not None:
        return sum(updates, base(x))
    update = sum(updates[1:], updates[0])  # added inside the matmul, so that the sum is rounded once
    return torch.addmm(update.flatten(0, -2), x.flatten(0, -2), base.weight.T).view_as(update)


def _active(layer: Any) -> list[str]:
    return [name for name in getattr(layer, "active_adapters", ()) if layer.scaling.get(name)]


def active_factors(layer: Any) -> tuple[Tensor, Tensor]:
    """A and B, such that a linear layer's adapters add B @ A to its weight. Without any, their rank is 0."""
    downs = [layer.weight[:0], *(layer.lora_A[name].weight for name in _active(layer))]
    ups = [layer.weight[:, :0], *(layer.lora_B[name].weight * layer.scaling[name] for name in _active(layer))]
    return torch.cat(downs), torch.cat(ups, dim=1)


def _new_adapter(model: Any, lora: LoRA) -> Any:
    rank = lora.rank or 16
    alpha: Any = lora.alpha or 2 * rank
    targets = lora.target_modules or "all-linear"
    names = [f".{name}" for name, _ in model.named_modules()]
    for target in lora.target_modules or ():
        found = any(name.endswith(f".{target}") for name in names)
        require(found, f"model.lora.target_modules: the model has no layer named '{target}'.")
    # Some routers are linear layers by class, but return their choice of experts too.
    routers = [n for n, m in model.named_modules() if isinstance(m, nn.Linear) and "Router" in type(m).__name__]
    options = {"r": rank, "lora_alpha": alpha, "target_modules": targets, "exclude_modules": routers or None}
    try:
        return get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", **options))
    except ValueError as error:
        raise ConfigError(f"model.lora.target_modules: {str(error).splitlines()[0]}") from error


def _saved_adapter(model: Any, pretrained: Pretrained) -> Any:
    config = replace(pretrained.adapter_config, lora_dropout=0.0)
    adapted = PeftModel.from_pretrained(model, pretrained.name, TRAINED, is_trainable=True, config=config)
    for layer in _lora_layers(model):
        _copy_adapter(layer)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    _use(model, TRAINED)
    return adapted


def _copy_adapter(layer: Any) -> None:
    """A second load by peft would subtract PiSSA's start from the base again, and miss a mixture's shared experts."""
    for table in *vars(layer).values(), *layer.children():
        if isinstance(table, dict | nn.ModuleDict | nn.ParameterDict) and TRAINED in table:
            table[FROZEN] = copy.deepcopy(table[TRAINED])
    layer.set_adapter([TRAINED, FROZEN])
    layer.set_requires_grad(FROZEN, False)


def merge_saved_adapter(model: Any, name: str) -> Any:
    head = model.get_output_embeddings()
    adapted = PeftModel.from_pretrained(model, name)
    if any(isinstance(end, LoraLayer) for end in (model.get_input_embeddings(), model.get_output_embeddings())):
        head.weight = nn.Parameter(head.weight.clone())  # if they are tied, one's adapter must not reach the other
        model.config.tie_word_embeddings = False
    return adapted.merge_and_unload().requires_grad_(True)


def merge_adapters(model: Any) -> None:
    """Add the trained adapter to the linear weights of a frozen fp32 copy. 16 bits would round a young one away."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, LoraLinear) and TRAINED in layer.lora_A:
            base: Any = layer.get_base_layer()
            base.weight = nn.Parameter(base.weight + layer.get_delta_weight(TRAINED), requires_grad=False)
            model.set_submodule(name, base)


@contextmanager
def starting_adapter(model: nn.Module) -> Iterator[None]:
    """The model as it was at the start. peft's own switches change `requires_grad`, which FSDP does not allow."""
    _use(model, FROZEN)
    try:
        yield
    finally:
        _use(model, TRAINED)


def _use(model: nn.Module, adapter: str) -> None:
    for layer in _lora_layers(model):
        for name in TRAINED, FROZEN:
            layer.set_scale(name, float(name == adapter))


def _lora_layers(model: nn.Module) -> list[Any]:
    return [layer for layer in model.modules() if isinstance(layer, LoraLayer)]
