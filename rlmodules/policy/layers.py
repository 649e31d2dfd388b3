"""The decoder layer of the Llama family, with fewer passes over memory and fewer activations kept.

It runs only under a `Layout`, on the model's own modules and weights. Any other call gets transformers' layer.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rlmodules.policy.attention import Layout
from rlmodules.policy.fusion import fused
from rlmodules.policy.overrides import override_forward
from rlmodules.policy.precision import matmul_dtype

FAMILY = "llama", "mistral", "qwen2", "qwen3"
ATTENTION_INPUTS, MLP_INPUTS = ("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")


def has_lean_layers(model: Any) -> bool:
    return model.config.model_type in FAMILY


def activations_per_token(model: Any) -> int:
    """A little more than the numbers that lean layers keep for the backward pass, counted in the matmuls' precision."""
    config = model.config
    return config.num_hidden_layers * (2 * config.intermediate_size + 12 * config.hidden_size)


def use_lean_layers(model: Any) -> None:
    for layer in model.base_model.layers:
        override_forward(layer, _forward)


def shared_inputs(model: Any) -> Iterator[tuple[Any, Sequence[str]]]:
    """Each module with its projections that read the same input. One `joined` layer may stand in for them."""
    for layer in model.base_model.layers:
        yield from ((layer.self_attn, ATTENTION_INPUTS), (layer.mlp, MLP_INPUTS))


def _project(module: Any, names: Sequence[str], x: Tensor) -> Sequence[Tensor]:
    if hasattr(module, "joined"):
        return module.joined(x).split_with_sizes(module.widths, dim=-1)
    return [getattr(module, name)(x) for name in names]


def _forward(layer: Any, hidden: Any, *args: Any, layout: Layout | None = None, **kwargs: Any) -> Any:
    """While sampling, `hidden` passes between layers as two summands, which the next adds in the kernel of its norm."""
    if layout is None:
        return layer.stock_forward(hidden, *args, **kwargs)
    attention, config = layer.self_attn, layer.self_attn.config
    is_last, sampling = attention.layer_idx == config.num_hidden_layers - 1, torch.is_inference_mode_enabled()
    layout.rotations = layout.rotations or _rotations(attention.scaling, *kwargs["position_embeddings"])
    before, after = _halves(in_4_bits=hasattr(config, "quantization_config"))
    summands = hidden if isinstance(hidden, tuple) else (hidden.squeeze(0), None)
    hidden, query, key, value = before(*summands, layer, *layout.rotations)
    window = getattr(config if config.model_type == "mistral" else attention, "sliding_window", None)
    attended = layout.attend(attention, query, key, value, window).to(value.dtype).flatten(1)
    if is_last and layout.wanted is not None:
        hidden, attended = (x.index_select(0, layout.wanted) for x in (hidden, attended))
    output = after(hidden, attended, layer, sampling)
    if not sampling:
        return output[None]
    return _add(*output)[None] if is_last else output


@cache
def _halves(in_4_bits: bool) -> list[Any]:
    """Compiled whole, or a GPU would wait for the host to launch each operation. 4-bit matmuls stay uncompiled."""
    halves: list[Any] = [_before_attention, _after_attention]
    return halves if in_4_bits else list(map(fused, halves))


def _before_attention(hidden: Tensor, change: Tensor | None, layer: Any, *tables: Tensor) -> Sequence[Tensor]:
    """The layer's input as one tensor, and its queries, keys and values."""
    module, norm, dtype = layer.self_attn, layer.input_layernorm, matmul_dtype(hidden)
    if change is None:
        x = _normalise(hidden, norm, dtype)
    else:
        hidden, x = _add_and_normalise(hidden, change, norm, dtype)
    query, key, value = (y.unflatten(1, (-1, module.head_dim)) for y in _project(module, ATTENTION_INPUTS, x))
    norms = (module.q_norm, module.k_norm) if hasattr(module, "q_norm") else ()
    return hidden, *_place(query, key, norms, dtype, *tables), value


def _after_attention(hidden: Tensor, attended: Tensor, layer: Any, as_summands: bool) -> Any:
    change = layer.self_attn.o_proj(attended)
    hidden, x = _add_and_normalise(hidden, change, layer.post_attention_layernorm, matmul_dtype(hidden))
    change = _mlp(layer.mlp, x)
    return (hidden, change) if as_summands else _add(hidden, change)


def _rotations(scaling: float, cos: Tensor, sin: Tensor) -> Sequence[Tensor]:
    """The tables of `_rotate` for queries, which they also scale, and for keys."""
    first, second = sin.chunk(2, dim=-1)
    cos, sin = cos.transpose(0, 1), torch.cat([-first, second], dim=-1).transpose(0, 1)
    return cos * scaling, sin * scaling, cos, sin


@fused
def _place(query: Tensor, key: Tensor, norms: Sequence[Any], dtype: torch.dtype, *tables: Tensor) -> Sequence[Tensor]:
    """Gives queries and keys their positions. A CPU's cache holds its keys in fp32, so they are not rounded there."""
    if norms:
        query, key = _normalise(query, norms[0], dtype), _normalise(key, norms[1], dtype)
    query, key = _rotate(query, *tables[:2]), _rotate(key, *tables[2:])
    return (query, key) if key.is_cpu else (query.to(dtype), key.to(dtype))


def _rotate(x: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    x = x.float()
    return (x * cos).addcmul_(x.roll(x.shape[-1] // 2, dims=-1), signed_sin)


def _mlp(module: Any, x: Tensor) -> Tensor:
    def finish(gate: Tensor, up: Tensor) -> Tensor:
        return module.down_proj(_gated(gate, up, module.act_fn))

    halves = _project(module, MLP_INPUTS, x)
    if not torch.is_grad_enabled():
        return finish(*halves)
    # Recomputation stops at the inputs of the last matmul, so it halves the MLP's memory and repeats no matmul.
    return checkpoint(finish, *halves, use_reentrant=False, preserve_rng_state=False)


@fused
def _gated(gate: Tensor, up: Tensor, activation: Any) -> Tensor:
    return activation(gate) * up


@fused
def _add(hidden: Tensor, change: Tensor) -> Tensor:
    """torch's own GPU kernel is slow for operands of two precisions."""
    return hidden + change


@fused
def _add_and_normalise(hidden: Tensor, change: Tensor, norm: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    hidden = hidden + change
    return hidden, _normalise(hidden, norm, dtype)


@fused
def _normalise(x: Tensor, norm: Any, dtype: torch.dtype) -> Tensor:
    """RMSNorm in fp32, rounded to `dtype`. torch has a kernel for it only on a GPU."""
    if not x.is_cpu:
        return torch.rms_norm(x.float(), x.shape[-1:], norm.weight, norm.variance_epsilon).to(dtype)
    if torch.is_grad_enabled():
        return _RMSNorm.apply(x, norm.weight, norm.variance_epsilon, dtype)
    return _rms_norm(x, norm.weight, norm.variance_epsilon)[0].to(dtype)


def _rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
    scale = torch.full_like(length, epsilon).addcmul_(length, length, value=1 / x.shape[-1]).rsqrt_()
    return (x * scale).mul_(weight), scale


class _RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float, dtype: torch.dtype) -> Tensor:
        output, scale = _rms_norm(x, weight, epsilon)
        ctx.save_for_backward(x.to(dtype), weight, scale)
        return output.to(dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """LayerNorm's kernel at a mean of 0, without its gradient through the mean."""
        x, weight, scale = ctx.saved_tensors
        wanted = [True, ctx.needs_input_grad[1], False]
        x_grad, weight_grad, _ = torch.ops.aten.native_layer_norm_backward(
            grad, x, weight.shape, torch.zeros_like(scale), scale, weight, None, wanted
        )
        mean = (grad @ weight.to(grad.dtype))[..., None] * scale / len(weight)
        return x_grad.float().add_(mean), weight_grad, None, None
