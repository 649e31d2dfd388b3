"""The reference for log-probs and gradients: stock transformers, one logged episode at a time."""

import statistics
from itertools import groupby

import torch
from transformers import AutoModelForCausalLM

from rlmodules.policy import ThinkingBudget


def load(folder, weights=None):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()
    with torch.no_grad():
        for name, weight in (weights or {}).items():
            model.get_parameter(name).copy_(weight)
    return model


def distributions(model, record, temperature=1.0, budget=None):
    """Of every token but the first. `budget` is the arguments of a ThinkingBudget, used as `generate` would."""
    ids = torch.tensor([record["token_ids"]])
    logits = model(ids).logits[0, :-1]
    if budget:
        bias = torch.zeros_like(logits)
        for turn in record["turns"]:
            processor = ThinkingBudget(*budget)
            for place in range(turn["start"], turn["end"]):
                bias[place - 1] = processor(ids[:, :place], torch.zeros(1, logits.shape[-1]))[0]
        logits = logits + bias
    return (logits / temperature).log_softmax(-1)


def logprobs(model, record, temperature=1.0, budget=None):
    token_ids = torch.tensor(record["token_ids"][1:])
    return distributions(model, record, temperature, budget).gather(-1, token_ids[:, None])[:, 0]


def trained_logprobs(model, record, temperature=1.0, budget=None):
    return logprobs(model, record, temperature, budget)[torch.tensor(record["trained"][1:])]


def largest_gap(model, records, temperature=1.0):
    with torch.no_grad():
        return max(
            abs(logged - plain)
            for record in records
            for logged, plain in zip(record["logprobs"][1:], logprobs(model, record, temperature).tolist(), strict=True)
            if logged is not None
        )


def grpo_gradient(model, reference, records, kl_coef=0.0, temperature=1.0, budget=None):
    losses = []
    for _, group in groupby(records, key=lambda record: record["group"]):
        group = [record for record in group if record["reward"] is not None]
        rewards = [record["reward"] for record in group]
        for record in (record for record in group if any(record["trained"])):
            spread = statistics.stdev(rewards) if len(rewards) > 1 else 0
            advantage = (record["reward"] - statistics.mean(rewards)) / (spread + 1e-4)
            ours = trained_logprobs(model, record, temperature, budget)
            log_ratio = trained_logprobs(reference, record, temperature, budget).detach() - ours
            ratio = (ours - ours.detach()).exp()
            losses.append((ratio * (kl_coef * (log_ratio.exp() - log_ratio - 1) - advantage)).mean())
    return gradient(model, torch.stack(losses).mean())


def reinforce_gradient(model, reference, records, kl_coef, baseline):
    ours = [trained_logprobs(model, record) for record in records]
    returns = [
        record["reward"] - kl_coef * (logprob - trained_logprobs(reference, record)).mean().item()
        for record, logprob in zip(records, ours, strict=True)
    ]
    mean = statistics.mean(returns) if baseline else 0
    return gradient(
        model, sum(-(r - mean) * logprob.sum() for r, logprob in zip(returns, ours, strict=True)) / len(ours)
    )


def gradient(model, loss):
    names, parameters = zip(*(item for item in model.named_parameters() if item[1].requires_grad), strict=True)
    return dict(zip(names, torch.autograd.grad(loss, parameters, materialize_grads=True), strict=True))
