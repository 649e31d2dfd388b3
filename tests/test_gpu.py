"""These need a GPU, and no network: `make gpu` runs them and the GPU benchmark."""

import pytest
import torch

from rlmodules.metrics import TokenMetrics
from rlmodules.policy import Policy
from rlmodules.policy.fusion import has_kernels
from tests import naive, tiny
from tests.runs import KEEP_ALL, SGD, assert_close

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = "--trainer.accelerator cuda --model.sampling.max_new_tokens 40 --data.task.options.turns 2"
BUDGET = "--model.thinking.min_tokens 2 --model.thinking.max_tokens 6 --model.thinking.train false"


@pytest.fixture(autouse=True)
def fresh_compiler():
    """torch stops compiling a function after some variants, and each model brings its own."""
    torch.compiler.reset()


@pytest.mark.parametrize("architecture", tiny.FAST)
def test_logprobs_and_gradient_match_a_naive_loop_on_the_cpu(fit, tmp_path, architecture):
    model = tiny.save(tmp_path / "model", architecture)
    run = fit(GPU, SGD, KEEP_ALL, "--model.kl_coef 0.1", model=model)
    assert run.cli.model.policy.stock_reason is None
    trained = naive.load(model, run.weights(1))
    assert naive.largest_gap(trained, run.rollouts(1)) < 1e-3
    assert_close(run.gradient(1), naive.grpo_gradient(trained, naive.load(model), run.rollouts(1), 0.1), atol=1e-4)


@pytest.mark.parametrize("batch", ["", "--model.sampling.batch_size 1"])
def test_graphs_are_captured_and_draw_the_plain_loops_tokens(fit, monkeypatch, batch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(1) or replay(graph))
    graphed, plain = (fit(GPU, BUDGET, flag).rollouts(0) for flag in (batch, "--model.sampling.static_shapes false"))
    assert len(replays) > 40
    assert [record["token_ids"] for record in graphed] == [record["token_ids"] for record in plain]


@pytest.mark.parametrize("mode", ["", "--model.lora.rank 4", "--model.lora.rank 4 --model.quantization 4bit"])
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_16_bits_keep_the_sampler_and_the_trainer_close(fit, mode, precision):
    run = fit(GPU, BUDGET, mode, f"--trainer.precision {precision} --model.kl_coef 0.1")
    assert run.cli.model.policy.stock_reason is None
    assert max(run.column("train/logprob_gap")) < 0.05


@pytest.mark.parametrize("architecture", ["qwen3", "mistral"])
def test_the_bf16_gradient_is_close_to_that_of_a_naive_loop_in_fp32(fit, tmp_path, architecture):
    model = tiny.save(tmp_path / "model", architecture)
    run = fit(GPU, SGD, KEEP_ALL, "--trainer.precision bf16-mixed --model.kl_coef 0.1", model=model)
    exact = naive.grpo_gradient(naive.load(model, run.weights(1)), naive.load(model), run.rollouts(1), 0.1)
    ours, exact = (torch.cat([parts[name].flatten() for name in exact]) for parts in (run.gradient(1), exact))
    assert (ours - exact).norm() < 0.05 * exact.norm()


def test_the_host_never_waits_for_the_gpu_between_the_packs_of_an_update(fit, monkeypatch):
    if not has_kernels(torch.device("cuda")):
        pytest.skip("needs a GPU from Ampere on")
    forward, collect = Policy.forward, TokenMetrics.collect

    def forbid_waiting(policy, *args, **kwargs):
        packs.append(1)
        torch.cuda.set_sync_debug_mode("error" if updates else "default")  # the first update compiles
        return forward(policy, *args, **kwargs)

    def allow_waiting(metrics, **kwargs):
        updates.append(1)
        torch.cuda.set_sync_debug_mode("default")
        return collect(metrics, **kwargs)

    packs, updates = [], []
    monkeypatch.setattr(Policy, "forward", forbid_waiting)
    monkeypatch.setattr(TokenMetrics, "collect", allow_waiting)
    try:
        fit(GPU, BUDGET, KEEP_ALL, "--trainer.precision bf16-mixed --model.kl_coef 0.1 --model.tokens_per_pack 300")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(packs) > 2 * len(updates) > 2
