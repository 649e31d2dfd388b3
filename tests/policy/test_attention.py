"""Each layout against dense attention on one sequence at a time."""

import random

import numpy as np
import pytest
import torch

from rlmodules.policy import attention, cache
from rlmodules.policy.extension import Extension
from rlmodules.policy.tree import Tree
from tests.policy.test_tree import random_sequences

CPU = torch.device("cpu")
HEADS = 4, 2, 2


def dense(inputs, window=None):
    query, key, value = (x.repeat_interleave(4 // x.shape[1], dim=1).transpose(0, 1) for x in inputs)
    distance = torch.arange(key.shape[1])[:, None] - torch.arange(key.shape[1])
    scores = (query @ key.mT).masked_fill((distance < 0) | (distance >= (window or 999)), -torch.inf)
    return (scores.softmax(-1) @ value).transpose(0, 1)


@pytest.mark.parametrize("kernel", list(attention.KERNELS))
@pytest.mark.parametrize("window", [None, 3])
def test_a_tree_in_blocks(monkeypatch, window, kernel):
    monkeypatch.setitem(attention.MIN_BLOCK, "cpu", 4)
    monkeypatch.setitem(attention.KERNELS, "cpu", attention.KERNELS[kernel])
    rng = random.Random(2)
    torch.manual_seed(0)
    for _ in range(30):
        tree = Tree.of(random_sequences(rng))
        inputs = [torch.randn(len(tree.ends), heads, 8, requires_grad=True) for heads in HEADS]
        output = attention.TreeLayout(tree, CPU).attend(None, *inputs, window)
        for path in tree.paths:
            results = output[path], dense([x[path] for x in inputs], window)
            torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
            gradients = (torch.autograd.grad(result.square().sum(), inputs, retain_graph=True) for result in results)
            torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=["bf16 inputs", "a 4-bit layer's fp32"])
@pytest.mark.parametrize("offset", [0, 100])
def test_bf16_gradients_are_as_exact_as_torchs_own_even_with_scores_of_10000(monkeypatch, offset, dtype):
    torch.manual_seed(0)
    inputs = [torch.randn(200, heads, 16) for heads in HEADS]
    for x in inputs[:2]:
        x[..., 0] = offset  # as Qwen2's biases do
    inputs = [x.bfloat16().to(dtype).requires_grad_() for x in inputs]
    upstream = torch.randn(200, 4, 16).bfloat16()
    exact = torch.autograd.grad(dense([x.double() for x in inputs]), inputs, upstream.double())

    @torch.autocast("cpu")  # Lightning runs the backward pass under it too
    def errors(kernel):
        monkeypatch.setitem(attention.KERNELS, "cpu", attention.KERNELS[kernel])
        output = attention.TreeLayout(Tree.of([list(range(200))]), CPU).attend(None, *inputs, None)
        gradients = torch.autograd.grad(output, inputs, upstream)
        return torch.stack([(a.float() - b).norm() / b.float().norm() for a, b in zip(gradients, exact, strict=True)])

    ours = errors("cpu")
    assert (ours < 1.5 * errors("cuda")).all() and ours[1:].max() < 0.01


@pytest.mark.parametrize("window", [None, 3])
def test_a_cache_that_grows_by_any_tokens_of_any_slots(monkeypatch, window):
    monkeypatch.setattr(cache, "MIN_TRUNK", 3)
    rng, kinds = random.Random(3), set()
    torch.manual_seed(0)
    for _ in range(40):
        trunk = [7] * rng.randint(0, 5)
        prompts = rng.choices([trunk + sequence for sequence in random_sequences(rng)[:4]], k=rng.randint(1, 12))
        store = cache.Cache(prompts, CPU)
        prefill = cache.Prefill(store, list(range(len(store.prompts))))
        shared = [torch.randn(len(prefill.tree.ends), heads, 8) for heads in HEADS]
        prefill.attend("layer", *shared, window)
        streams = [[x[prefill.tree.paths[number]] for x in shared] for number in store.prompt_of]
        for _ in range(6):
            slots = np.array(rng.sample(range(len(prompts)), rng.randint(1, len(prompts))))
            counts = np.array([rng.choice([1, 1, 1, 3]) for _ in slots])
            new = [torch.randn(counts.sum(), heads, 8) for heads in HEADS]
            layout = Extension.of(store, slots, counts)
            outputs = layout.attend("layer", *new, window)
            kinds.add((layout.grid.is_full, *(owners is None for owners in layout.grid.owners[1:])))
            for slot, output, *parts in zip(slots, *(x.split(counts.tolist()) for x in (outputs, *new)), strict=True):
                streams[slot] = [torch.cat(pair) for pair in zip(streams[slot], parts, strict=True)]
                torch.testing.assert_close(output, dense(streams[slot], window)[-len(output) :])
    assert len(kinds) == 6, "full or not: the cache's grid, fewer rows, and fewer prompts"
