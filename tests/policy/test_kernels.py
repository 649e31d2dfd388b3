"""The GPU's kernels. Without a GPU, Triton's interpreter runs ours, and a plain loop stands in for FlashAttention."""

import json
import os
import random
import subprocess
import sys
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from peft import get_peft_model

from rlmodules.policy import LoRA, Policy, attention, cache, extension, fusion
from rlmodules.policy.choice import Chooser, Sampling
from rlmodules.policy.extension import Extension
from rlmodules.policy.loading import Pretrained
from rlmodules.policy.tree import Tree
from tests import naive, tiny
from tests.policy.test_policy import episode
from tests.policy.test_tree import random_sequences
from tests.runs import KEEP_ALL, ROOT, SGD, assert_close

pytest.importorskip("triton")

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
LENGTHS = 1 if DEVICE.type == "cpu" else 20  # the interpreter is slow


def dense(query, key, value, window=None):
    """In fp64. The queries are the last of the tokens."""
    query, key, value = (x.double().repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (query, key, value))
    places = torch.arange(len(key), device=key.device)
    distance = places[-len(query) :, None] - places
    scores = torch.einsum("qhd,khd->hqk", query, key)
    weights = scores.masked_fill((distance < 0) | (distance >= (window or len(key))), -torch.inf).softmax(-1)
    return torch.einsum("hqk,khd->qhd", weights, value)


def flash(query, key, value, query_starts, key_starts, most_queries, most_keys, *args, **options):
    assert (most_queries, most_keys) == (query_starts.diff().max(), key_starts.diff().max())
    window = options.get("window_size_left", -1) + 1
    spans = zip(pairwise(query_starts), pairwise(key_starts), strict=True)
    output = torch.cat([dense(query[a:b], key[c:d], value[c:d], window) for (a, b), (c, d) in spans])
    return output.to(query.dtype), *torch.zeros(4, 1).clone()


def flash_backward(grad, query, key, value, output, normaliser, *args, **options):
    return torch.func.vjp(lambda *inputs: flash(*inputs, *args, **options)[0], query, key, value)[1](grad)


def trace(torch_compile, function, options, **limits):
    torch_compile(function, options=options)  # refuses an option that Inductor does not know
    return torch_compile(function, backend="eager", fullgraph=True, **limits)


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    torch.manual_seed(0)
    torch.compiler.reset()
    library = torch.library.Library("aten", "IMPL")
    if DEVICE.type == "cpu":
        for module in attention, cache, extension, fusion:
            monkeypatch.setattr(module, "has_kernels", lambda device: True)
        library.impl("_flash_attention_forward", flash, "CPU")
        library.impl("_flash_attention_backward", flash_backward, "CPU")
        monkeypatch.setattr(torch, "compile", partial(trace, torch.compile))
    elif not fusion.has_kernels(DEVICE):
        pytest.skip("needs a GPU from Ampere on")
    yield
    library._destroy()


def stretched(sequences):
    return [[token for token in sequence for _ in range(LENGTHS)] for sequence in sequences]


def error(actual, exact):
    return (actual - exact).norm() / exact.norm().clamp(min=1)


@pytest.mark.parametrize("window", [None, 3])
def test_a_tree_in_branches(window):
    rng = random.Random(2)
    for _ in range(20):
        tree = Tree.of(stretched(random_sequences(rng)))
        inputs = [torch.randn(len(tree.ends), heads, 16, device=DEVICE) / 2 for heads in (6, 2, 2)]
        inputs = [x.bfloat16().requires_grad_() for x in inputs]
        output = attention.TreeLayout(tree, DEVICE).attend(None, *inputs, window)
        assert "FlashAttention" in output.grad_fn.name()
        ours = torch.cat([output[path] for path in tree.paths])
        exact = torch.cat([dense(*(x[path] for x in inputs), window) for path in tree.paths])
        gradients = (torch.autograd.grad(result.square().sum(), inputs) for result in (ours, exact))
        assert max(error(ours, exact), *map(error, *gradients, strict=True)) < 0.02


def test_many_short_branches_on_a_long_trunk_go_block_by_block():
    tree = Tree.of([[0] * 100 + [leaf] for leaf in range(30)])
    inputs = [torch.randn(130, 2, 16, device=DEVICE, dtype=torch.bfloat16, requires_grad=True) for _ in range(3)]
    output = attention.TreeLayout(tree, DEVICE).attend(None, *inputs, None)
    assert "FlashAttention" not in output.grad_fn.name()
    assert error(output[tree.paths[-1]], dense(*(x[tree.paths[-1]] for x in inputs))) < 0.02


@pytest.mark.parametrize(
    ("heads", "sizes", "window", "dtype", "tolerance"),
    [
        ((6, 2, 2), (128, 128, 128), None, torch.float16, 2e-3),
        ((2, 2, 2), (12, 12, 8), 3, torch.float32, 1e-5),
        ((4, 1, 1), (256, 256, 256), 40, torch.float32, 1e-5),
    ],
)
def test_a_cache_that_grows_by_any_tokens_of_any_slots(heads, sizes, window, dtype, tolerance):
    def draw(tokens):
        return [torch.randn(tokens, *shape, device=DEVICE, dtype=dtype) / 2 for shape in zip(heads, sizes, strict=True)]

    rng = random.Random(3)
    for trunk in [0, 70] * LENGTHS:
        prompts = rng.choices([[7] * trunk + sequence for sequence in stretched(random_sequences(rng)[:3])], k=4)
        store = cache.Cache(prompts, DEVICE)
        prefill = cache.Prefill(store, list(range(len(store.prompts))))
        shared = draw(len(prefill.tree.ends))
        prefill.attend("layer", *shared, window)
        streams = [[x[prefill.tree.paths[number]] for x in shared] for number in store.prompt_of]
        for _ in range(4):
            slots = np.array(rng.sample(range(len(prompts)), rng.randint(1, len(prompts))))
            counts = np.array([rng.choice([1, 1, 4 * LENGTHS]) for _ in slots])
            new = draw(counts.sum())
            outputs = Extension.of(store, slots, counts).attend("layer", *new, window)
            for slot, output, *parts in zip(slots, *(x.split(counts.tolist()) for x in (outputs, *new)), strict=True):
                streams[slot] = [torch.cat(pair) for pair in zip(streams[slot], parts, strict=True)]
                assert error(output, dense(parts[0], *streams[slot][1:], window)) < tolerance


def test_the_decoding_kernel_compiles_and_fits_the_least_shared_memory():
    """The interpreter accepts code that the compiler refuses. GPUs of capability 8.6, 8.9 and 12 give a block 99 KB."""
    cases = [[90, "bfloat16", 128], [86, "float32", 256]]
    command = [sys.executable, "-m", "tests.policy.compile_kernel", json.dumps(cases)]
    shared = json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | {"TRITON_INTERPRET": "0"}))
    assert [0 < size <= 99 * 1024 for size in shared] == [True, True]


def test_a_fused_function_stays_compiled_for_more_variants_than_a_run_needs():
    @fusion.fused
    def compiled(x, variant):
        return x + (torch.compiler.is_compiling() and variant.startswith("v"))

    assert all(compiled(torch.zeros(2, device=DEVICE), f"v{number}").all() for number in range(16))


def test_the_draw_inverts_the_distribution_and_compiles_once_for_any_number_of_rows():
    def draw(rows):
        chooser = Chooser(Sampling(), 1.0, (), None, True)
        drafts = [SimpleNamespace(random=random.Random(row)) for row in range(rows)]
        logits = 3 * torch.randn(rows, 3000 * LENGTHS)
        uniforms = torch.tensor([[random.Random(row).random()] for row in range(rows)], dtype=torch.float64)
        expected = (logits.double().softmax(dim=-1).cumsum(dim=-1) <= uniforms).sum(dim=-1)
        assert chooser.draw(logits.to(DEVICE), drafts)[0].tolist() == expected.tolist()

    draw(64)
    with torch.compiler.set_stance("fail_on_recompile"):
        for rows in 63, 16, 2:
            draw(rows)


def test_a_run_on_the_kernels_has_the_gradient_of_a_naive_loop(fit, tmp_path):
    model = tiny.save(tmp_path / "model", "qwen3")
    flags = f"--trainer.accelerator {DEVICE.type} --trainer.limit_val_batches 0 --model.kl_coef 0.1"
    short = "--data.prompts_per_step 2 --model.group_size 2 --model.sampling.max_new_tokens 4"
    run = fit(SGD, flags, short, KEEP_ALL, "--model.sampling.static_shapes true", model=model)
    assert run.cli.model.policy.stock_reason is None
    trained = naive.load(model, run.weights(1))
    assert naive.largest_gap(trained, run.rollouts(1)) < 1e-3
    assert_close(run.gradient(1), naive.grpo_gradient(trained, naive.load(model), run.rollouts(1), 0.1), atol=1e-4)


def test_compiled_layers_follow_the_switch_between_an_adapter_and_the_reference(llama):
    policy, played = Policy(Pretrained(llama), lora=LoRA(4), gradient_checkpointing=True), episode(20)
    stock = get_peft_model(naive.load(llama), policy.peft[0].peft_config["default"]).base_model.model
    for name, weight in policy.trained_parameters().items():
        stock.get_parameter(name).data.copy_(weight.data.normal_(std=0.1))
    policy.to(DEVICE)
    adapted, base = (naive.trained_logprobs(model, vars(played)) for model in (stock, naive.load(llama)))
    assert (adapted - base).abs().mean() > 0.01
    with torch.no_grad():
        results = [logprobs([played]).cpu() for logprobs in (policy.reference_logprobs, policy.logprobs) * 2]
    torch.testing.assert_close(results, [base, adapted] * 2, atol=1e-4, rtol=0)
    gradient = naive.gradient(policy.model, policy.logprobs([played]).sum())
    exact = naive.gradient(stock, adapted.sum())
    torch.testing.assert_close(gradient, exact, atol=1e-4, rtol=1e-3, check_device=False)
