"""Log-probs from hidden states, a slice of the vocabulary at a time, so that memory stays bounded.

Slicing the vocabulary, and not the tokens, writes each row of the output layer's gradient once.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlmodules.policy.bias import SparseBias
from rlmodules.policy.fusion import fused
from rlmodules.transfers import upload

CHUNK_LOGITS = {"cpu": 2**20, "cuda": 2**26}  # a CPU's chunk should stay in its cache
LOWEST = -1e20  # stands in for a ban's -inf where that would be multiplied by 0


@dataclass
class Targets:
    """Token `token_ids[i]` is predicted by hidden state `rows[i]`. Episodes with a common prefix share a row."""

    rows: Tensor
    token_ids: Tensor
    bias: SparseBias | None
    temperature: float
    with_entropy: bool = False

    def on(self, device: torch.device) -> Targets:
        bias = self.bias and SparseBias(*(upload(column, device) for column in self.bias))
        return replace(self, rows=upload(self.rows, device), token_ids=upload(self.token_ids, device), bias=bias)


class _Slice(NamedTuple):
    """A slice of the vocabulary, with the targets and the entries of the bias that lie in it."""

    span: slice
    members: Tensor
    entries: Tensor


def chunked_logprobs(hidden: Tensor, weight: Tensor, targets: Targets, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """log_softmax((hidden @ weight.T + bias) / temperature) at the targets, with the matmuls in `dtype`.

    The second result is the entropy of each target's distribution, or 0 unless `targets.with_entropy`.
    `targets` are on the CPU, where they are sorted into slices without waiting for a GPU.
    """
    width = max(CHUNK_LOGITS[hidden.device.type] // len(hidden) // 64, 1) * 64
    spans = [slice(start, start + width) for start in range(0, len(weight), width)]

    def by_slice(token_ids: Tensor) -> tuple[Tensor, ...]:
        counts = torch.bincount(token_ids // width, minlength=len(spans)).tolist()
        return upload(token_ids.argsort(stable=True), hidden.device).split(counts)

    biased = targets.bias.token_ids if targets.bias else targets.token_ids[:0]
    slices = list(map(_Slice, spans, by_slice(targets.token_ids), by_slice(biased), strict=True))
    keep = 0  # slices whose logits wait for the backward pass. A GPU computes them again as fast
    if torch.is_grad_enabled() and weight.is_cpu:  # about the weight's own size
        keep = math.ceil(len(spans) * weight[0].nbytes / (len(hidden) * dtype.itemsize))
    # Targets with the same row and token get the same number.
    pairs = upload((targets.rows * len(weight) + targets.token_ids).unique(return_inverse=True)[1], hidden.device)
    with torch.autocast(hidden.device.type, enabled=False):
        return _Logprobs.apply(hidden.to(dtype), weight, targets.on(hidden.device), pairs, slices, keep)


def _logits(hidden: Tensor, part: Tensor, start: int, bias: SparseBias | None, entries: Tensor) -> Tensor:
    logits = hidden @ part.T
    if bias and len(entries):
        logits = logits.float()
        logits[bias.rows[entries], bias.token_ids[entries] - start] += bias.values[entries]
    return logits


def _scores(logits: Tensor, temperature: float) -> Tensor:
    """In fp32. This and the two functions below may overwrite `logits`."""
    return logits.float() if temperature == 1 else logits.float().div_(temperature)


@fused
def _absorb(logits: Tensor, temperature: float, before: Tensor, entropy: Tensor | None) -> tuple[Tensor, Any]:
    """The normaliser and the entropy of each row, with one more slice of its logits."""
    scores = _scores(logits, temperature)
    peak = scores.amax(dim=-1).clamp(min=LOWEST)  # a slice may be banned whole
    scores.sub_(peak[:, None])
    odds = scores.exp_() if entropy is None else scores.exp()
    mass = odds.sum(dim=-1)
    normaliser = before.logaddexp(mass.log() + peak)
    if entropy is not None:  # -sum p log p of the earlier slices and of this one, under the new normaliser
        old, new = before - normaliser, peak - normaliser
        within = scores.clamp_(min=LOWEST).mul_(odds).sum(dim=-1)
        entropy = old.exp() * (entropy - old) - new.exp() * (within + new * mass)
    return normaliser, entropy


@fused
def _dense_grad(
    logits: Tensor, temperature: float, dtype: torch.dtype, normaliser: Tensor, factor: Tensor, *spread: Tensor
) -> Tensor:
    """d log p(y) / d scores = onehot(y) - p, and d entropy / d scores = -p (log p + entropy). This omits the onehot."""
    scores = _scores(logits, temperature).sub_(normaliser)
    if spread:
        entropy, spread_grad = spread
        factor = scores.clamp(min=LOWEST).add_(entropy).mul_(spread_grad).add_(factor)
    return scores.exp_().mul_(factor).to(dtype)


@fused
def _add_to(total: Tensor, part: Tensor) -> None:
    total.add_(part)


class _Logprobs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, targets: Targets, pairs: Tensor, slices: list[_Slice], keep: int
    ) -> tuple[Tensor, ...]:
        picked = hidden.new_empty(len(targets.rows), dtype=torch.float32)
        normaliser = hidden.new_full((len(hidden),), LOWEST, dtype=torch.float32)
        entropy = torch.zeros_like(normaliser) if targets.with_entropy else None
        kept: dict[int, Tensor] = {}
        for span, members, entries in slices:
            logits = _logits(hidden, weight[span].to(hidden.dtype), span.start, targets.bias, entries)
            if len(kept) < keep:
                kept[span.start] = logits.clone()
            chosen = logits[targets.rows[members], targets.token_ids[members] - span.start]
            picked[members] = _scores(chosen, targets.temperature)
            normaliser, entropy = _absorb(logits, targets.temperature, normaliser, entropy)
        entropy = torch.zeros_like(normaliser) if entropy is None else entropy
        ctx.save_for_backward(hidden, weight, normaliser, entropy, picked, pairs)
        ctx.targets, ctx.slices, ctx.kept = targets, slices, kept
        return picked - normaliser[targets.rows], entropy[targets.rows]

    @staticmethod
    def backward(ctx: Any, grad: Tensor, entropy_grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, normaliser, entropy, picked, pairs = ctx.saved_tensors
        targets = ctx.targets
        grad = grad / targets.temperature
        row_grad = -torch.zeros_like(normaliser).index_add_(0, targets.rows, grad)
        spread_grad = -torch.zeros_like(normaliser).index_add_(0, targets.rows, entropy_grad / targets.temperature)
        columns = [
            x[:, None] for x in (normaliser, row_grad, *((entropy, spread_grad) if targets.with_entropy else ()))
        ]
        # At a likely target the onehot nearly cancels p, so their sum is taken before it is rounded.
        onehot = torch.zeros_like(grad).index_add_(0, pairs, grad)[pairs]
        scores = picked[:, None].clone()  # already divided by the temperature, and about to be overwritten
        dense = _dense_grad(scores, 1.0, torch.float32, *(column[targets.rows] for column in columns))
        at_targets = (onehot + dense[:, 0]).to(hidden.dtype)
        hidden_grad = torch.zeros_like(hidden, dtype=torch.float32)
        # Adding to an earlier pack's gradient saves a tensor of the weight's size. Only a plain `backward()` may do so.
        in_place = weight.is_leaf and weight.grad is not None and torch.autograd._is_checkpoint_valid()
        weight_grad = (weight.grad if in_place else torch.zeros_like(weight)) if ctx.needs_input_grad[1] else None
        with torch.autocast(hidden.device.type, enabled=False):
            for span, members, entries in ctx.slices:
                part = weight[span].to(hidden.dtype)
                if (logits := ctx.kept.pop(span.start, None)) is None:
                    logits = _logits(hidden, part, span.start, targets.bias, entries)
                scores_grad = _dense_grad(logits, targets.temperature, hidden.dtype, *columns)
                scores_grad[targets.rows[members], targets.token_ids[members] - span.start] = at_targets[members]
                _add_to(hidden_grad, scores_grad @ part)
                if weight_grad is not None:
                    _add_to(weight_grad[span], scores_grad.T @ hidden)
        return hidden_grad, None if in_place else weight_grad, None, None, None, None
