import pytest
import torch

from rlmodules.episodes import Episode
from rlmodules.policy import Policy
from rlmodules.policy.layers import activations_per_token
from rlmodules.policy.loading import Pretrained
from rlmodules.policy.precision import best_precision
from tests import naive, tiny


def episode(length=200):
    result = Episode(None, 0)
    result.observe([token % 250 for token in range(length)])
    result.trained[10:] = [True] * (length - 10)
    return result


def held_for_backward(policy):
    """The bytes that a forward pass allocates and does not free, and the gradient."""
    with torch.profiler.profile(profile_memory=True) as profile:
        loss = policy.logprobs([episode()]).sum()
    return sum(event.self_cpu_memory_usage for event in profile.events()), naive.gradient(policy.model, loss)


@pytest.mark.parametrize("architecture", ["llama", "phi3"])
def test_recomputing_saves_memory_and_keeps_the_gradient(tmp_path, architecture):
    pretrained = Pretrained(tiny.save(tmp_path, architecture, num_hidden_layers=16))
    plain, expected = held_for_backward(Policy(pretrained, fast_path=False))
    for fast_path, checkpointing, share in (True, False, 0.72), (True, True, 0.2), (False, True, 0.2):
        policy = Policy(pretrained, gradient_checkpointing=checkpointing, fast_path=fast_path).eval()
        held, gradient = held_for_backward(policy)
        assert 0 < held < share * plain
        torch.testing.assert_close(gradient, expected, atol=2e-3, rtol=1e-3)


def test_the_model_still_works_as_a_stock_model(llama):
    inputs = tiny.tokenizer()(["a longer prompt", "short"], padding=True, padding_side="left", return_tensors="pt")
    ours, stock = (m.generate(**inputs, max_new_tokens=8) for m in (Policy(Pretrained(llama)).model, naive.load(llama)))
    assert torch.equal(ours, stock)


def test_longrope_limits_the_context_to_where_it_does_not_depend_on_the_batch(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    assert (
        Pretrained(tiny.save(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=64)).context == 64
    )


@pytest.mark.parametrize(("native", "precision"), [(True, "bf16-mixed"), (False, "32-true")])
def test_a_cpu_gets_bf16_only_with_instructions_for_it(monkeypatch, native, precision):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    assert best_precision("cpu") == precision


@pytest.mark.parametrize(
    ("spare_tokens", "expected"), [(-5000, 2048), (7000, 2048), (9000, 4096), (20_000, 8192), (10**6, 12288)]
)
def test_a_gpus_default_pack_leaves_half_of_the_spare_memory(tmp_path, monkeypatch, spare_tokens, expected):
    def on_gpu(architecture, **options):
        return Policy(Pretrained(tiny.save(tmp_path / architecture, architecture)), device="cuda", **options)

    policy = on_gpu("llama", tokens_per_pack=7)
    free = 16 * policy.model.num_parameters() + spare_tokens * 4 * activations_per_token(policy.model)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, 10**12))
    assert policy.tokens_per_pack == 7
    assert on_gpu("llama").tokens_per_pack == expected
    assert on_gpu("llama", fast_path=False).tokens_per_pack == on_gpu("gpt2").tokens_per_pack == 2048


def test_the_estimate_of_activations_is_a_little_above_what_a_pass_holds(tmp_path):
    sizes = {"hidden_size": 128, "head_dim": 32, "intermediate_size": 512, "num_hidden_layers": 8}
    policy = Policy(Pretrained(tiny.save(tmp_path, **sizes)))
    assert 0.6 < held_for_backward(policy)[0] / (200 * 4 * activations_per_token(policy.model)) < 1


@pytest.mark.parametrize("architecture", ["llama", "qwen3"], ids=["tied", "untied"])
def test_a_later_pack_adds_its_gradient_without_a_tensor_of_the_vocabularys_size(tmp_path, architecture):
    policy = Policy(Pretrained(tiny.save(tmp_path, architecture, vocab_size=40_000, hidden_size=128)))
    expected = naive.gradient(policy.model, policy.logprobs([episode()]).sum())
    policy.reserve_gradients()
    with torch.profiler.profile(profile_memory=True) as profile:
        for _ in range(2):
            policy.logprobs([episode()]).sum().backward()
    assert max(event.self_cpu_memory_usage for event in profile.events()) < 40_000 * 128 * 4 / 2
    gradient = {name: weight.grad / 2 for name, weight in policy.trained_parameters().items()}
    torch.testing.assert_close(gradient, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("quantization", [None, "4bit"])
def test_no_layer_is_swapped_for_a_kernel_from_the_hub(llama, quantization):
    assert not Pretrained(llama).load(quantization).use_kernels
