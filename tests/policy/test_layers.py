"""The lean layers against transformers' own, with norms and biases that are far from their initial values."""

import pytest
import torch
from peft import get_peft_model
from torch.utils.flop_counter import FlopCounterMode

from rlmodules.policy import LoRA, Policy, layers
from rlmodules.policy.attention import TreeLayout
from rlmodules.policy.loading import Pretrained
from rlmodules.policy.tree import Tree
from tests import naive, tiny
from tests.policy.test_policy import episode

OPTIONS = {
    "llama": {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu", "rms_norm_eps": 0.1},
    "mistral": {"head_dim": 12},
    "qwen2": {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "qwen3": {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}},
}


@pytest.fixture(params=layers.FAMILY)
def folder(request, tmp_path):
    model = tiny.model(request.param, **OPTIONS[request.param])
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data += torch.randn_like(weight) / 3
    model.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    return str(tmp_path)


def flat(gradient):
    return torch.cat([part.flatten() for part in gradient.values()])


def sampled_logits(policy, token_ids):
    with torch.no_grad(), torch.autocast("cpu", enabled=policy.dtype == torch.bfloat16):
        copy = policy.sampling_copy()
        return copy.lm_head(TreeLayout(Tree.of([token_ids]), torch.device("cpu")).run(copy))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.04)])
def test_logprobs_gradients_and_the_sampling_copy_equal_the_stock_model(folder, dtype, tolerance):
    policy, stock, played = Policy(Pretrained(folder), dtype=dtype), naive.load(folder), episode(60)
    assert policy.stock_reason is None
    ours, expected = policy.logprobs([played]), naive.trained_logprobs(stock, vars(played))
    assert (ours - expected).abs().mean() < tolerance
    gradient, exact = naive.gradient(policy.model, ours.sum()), naive.gradient(stock, expected.sum())
    assert (flat(gradient) - flat(exact)).norm() < tolerance * flat(exact).norm()
    assert all((gradient[name] - exact[name]).norm() < 3 * tolerance * exact[name].norm() for name in exact)
    logits = sampled_logits(policy, played.token_ids)
    assert (logits - stock(torch.tensor([played.token_ids])).logits[0]).abs().mean() < tolerance


@pytest.mark.parametrize("targets", [None, ["k_proj", "up_proj", "down_proj"]])
def test_a_bf16_sampling_copy_has_the_adapters_of_stock_peft(folder, targets):
    policy, token_ids = (
        Policy(Pretrained(folder), dtype=torch.bfloat16, lora=LoRA(3, 5, targets)),
        episode(60).token_ids,
    )
    stock = get_peft_model(naive.load(folder), policy.peft[0].peft_config["default"]).base_model.model
    with torch.no_grad():
        base = stock(torch.tensor([token_ids])).logits[0]
        for name, weight in policy.trained_parameters().items():
            stock.get_parameter(name).copy_(weight.normal_(std=0.1))
        expected = stock(torch.tensor([token_ids])).logits[0]
    assert (sampled_logits(policy, token_ids) - expected).abs().mean() < (base - expected).abs().mean() / 15


def test_the_last_mlp_computes_only_the_tokens_that_predict(llama):
    policy, played, rows = Policy(Pretrained(llama)), episode(60), []
    played.trained = [place in (20, 21, 59) for place in range(60)]
    for layer in policy.model.model.layers:
        layer.mlp.up_proj.register_forward_hook(lambda module, inputs, output: rows.append(len(output)))
    torch.testing.assert_close(policy.logprobs([played]), naive.trained_logprobs(naive.load(llama), vars(played)))
    assert rows == [59, 3]


@pytest.mark.parametrize("lora", [None, LoRA(4)])
def test_the_backward_pass_repeats_no_wide_matmul(llama, lora):
    def backward_flops(fast_path):
        loss = Policy(Pretrained(llama), lora=lora, fast_path=fast_path).logprobs([episode(41)]).sum()
        with FlopCounterMode(display=False) as counter:
            loss.backward()
        counts = counter.get_flop_counts()["Global"]
        assert torch.ops.aten.addmm not in counts, "only the forward pass of an adapted layer has one"
        return counts[torch.ops.aten.mm]

    down_projections = 2 * 40 * 64 * 32 * 2
    assert backward_flops(True) - backward_flops(False) < down_projections / 4, "only the adapter's are repeated"


def test_pefts_switches_still_turn_the_adapter_off(llama):
    policy, token_ids = Policy(Pretrained(llama), lora=LoRA(4)), torch.tensor([[5, 9, 7]])
    for weight in policy.trained_parameters().values():
        torch.nn.init.normal_(weight)
    expected = naive.load(llama)(token_ids).logits
    assert not torch.allclose(policy.model(token_ids).logits, expected, atol=0.1)
    with policy.peft[0].disable_adapter():
        torch.testing.assert_close(policy.model(token_ids).logits, expected)
    torch.testing.assert_close(policy.peft[0].eval()(token_ids, adapter_names=["__base__"]).logits, expected)
