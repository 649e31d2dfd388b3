import pytest
import torch

from rlmodules.episodes import Episode
from rlmodules.policy import Policy
from rlmodules.policy.hardware import best_precision
from rlmodules.policy.loading import Pretrained
from tests import naive, tiny


def episode(length=200):
    result = Episode(None, 0)
    result.observe([token % 250 for token in range(length)])
    result.trained[10:] = [True] * (length - 10)
    return result


@pytest.mark.parametrize("fast_path", [True, False])
def test_gradient_checkpointing_saves_memory_and_keeps_the_gradient(tmp_path, fast_path):
    model, results = tiny.save(tmp_path, num_hidden_layers=8), []
    for checkpointing in False, True:
        policy = Policy(Pretrained(model), gradient_checkpointing=checkpointing, fast_path=fast_path).eval()
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, saved=saved: saved.append(x) or x, lambda x: x):
            loss = policy.logprobs([episode()]).sum()
        results.append((sum(tensor.numel() for tensor in saved), naive.gradient(policy.model, loss)))
    assert results[1][0] < results[0][0] / 4
    torch.testing.assert_close(results[1][1], results[0][1])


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
