import pytest
import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from rlmodules.errors import ConfigError
from rlmodules.policy import LoRA, Policy
from rlmodules.policy.loading import Pretrained
from tests import naive, runs, tiny
from tests.policy.test_policy import episode
from tests.runs import KEEP_ALL, ROOM, SGD, assert_close

LORA = "--model.lora.rank 4 --model.lora.alpha 8"
SHARED_EXPERTS = {"first_k_dense_replace": 1, "n_routed_experts": 8, "n_group": 1, "topk_group": 1}


def adapted(folder, weights=None):
    """Stock peft, with the adapter's weights trainable."""
    model = AutoPeftModelForCausalLM.from_pretrained(folder, is_trainable=True, dtype=torch.float32).eval()
    with torch.no_grad():
        for name, weight in (weights or {}).items():
            model.base_model.model.get_parameter(name).copy_(weight)
    return model.base_model.model


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "qwen3_moe", "lfm2"])
def test_lora_has_the_naive_gradient_and_its_reference_is_the_model_at_the_start(fit, tmp_path, architecture):
    base = tiny.save(tmp_path / "model", architecture)
    start, reference = base, naive.load(base)
    for _ in "a new adapter", "on top of that adapter":
        run = fit(SGD, KEEP_ALL, LORA, "--model.kl_coef 0.5", model=start)
        assert run.cli.model.policy.reference is None
        assert (run.cli.model.policy.stock_reason is None) == (architecture in tiny.FAST)
        assert run.column("train/kl")[0] == 0 < run.column("train/kl")[1]
        policy = adapted(run.path / "final", run.weights(1))
        assert naive.largest_gap(reference, run.rollouts(0)) < 1e-3
        assert naive.largest_gap(policy, run.rollouts(1)) < 1e-3
        assert_close(run.gradient(1), naive.grpo_gradient(policy, reference, run.rollouts(1), 0.5))
        start, reference = str(run.path / "final"), adapted(run.path / "final")


def test_full_training_from_an_adapter_starts_from_its_merged_weights(fit):
    adapter = fit(SGD, LORA).path / "final"
    run = fit(model=str(adapter))
    assert naive.largest_gap(adapted(adapter), run.rollouts(0)) < 1e-3
    assert run.weights().keys() == dict(naive.load(run.path / "final").named_parameters()).keys()
    with pytest.raises(ConfigError, match="rank is 8, but the adapter"):
        fit("--model.lora.rank 8", model=str(adapter))


def foreign_adapter(folder, shape=None, **options):
    """As peft's users save one."""
    config = LoraConfig(**{"task_type": "CAUSAL_LM", "r": 4, "target_modules": "all-linear"} | options)
    model = get_peft_model(naive.load(tiny.save(folder / "base", **shape or {})), config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += torch.randn_like(weight) / 20
    model.save_pretrained(folder / "adapter", save_embedding_layers=False)
    return str(folder / "adapter")


@pytest.mark.parametrize(
    "options",
    [
        {"init_lora_weights": "pissa"},
        {"init_lora_weights": "olora"},
        {"target_modules": ["embed_tokens", "q_proj"]},
        {"use_rslora": True, "rank_pattern": {"q_proj": 2}},
        {"shape": {"architecture": "deepseek_v3", "moe_intermediate_size": 16} | SHARED_EXPERTS},
    ],
    ids=str,
)
def test_a_foreign_adapter_is_continued_from_pefts_logprobs_with_a_frozen_reference(tmp_path, options):
    folder, played = foreign_adapter(tmp_path, **options), episode(40)
    policy, stock = Policy(Pretrained(folder), lora=LoRA()), adapted(folder)
    expected = naive.trained_logprobs(stock, vars(played))
    torch.testing.assert_close(policy.logprobs([played]), expected)
    assert policy.trained_parameters().keys() == {name for name, w in stock.named_parameters() if w.requires_grad}
    for weight in policy.trained_parameters().values():
        weight.data.zero_()
    torch.testing.assert_close(policy.reference_logprobs([played]), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer_replication": [[0, 2], [1, 2]]}, "uses layer_replication"),
        ({"init_lora_weights": "pissa_niter_2"}, "cannot be rebuilt"),
        ({"alora_invocation_tokens": [5]}, "uses alora_invocation_tokens"),
        ({"target_modules": ["embed_tokens"], "ensure_weight_tying": True}, "Merge it first"),
        ({"kasa_config": {}}, "Merge it first"),
        ({"use_dora": True}, "Merge it first"),
    ],
)
def test_an_adapter_that_cannot_be_continued_is_refused_before_its_weights_load(tmp_path, options, message):
    folder = foreign_adapter(tmp_path, **options)
    with pytest.raises(ConfigError, match=message):
        LoRA().check(Pretrained(folder))


def test_target_modules_picks_the_layers(fit):
    run = fit("--model.lora.target_modules [q_proj,down_proj]")
    assert {name.split(".")[-4] for name in run.weights()} == {"q_proj", "down_proj"}
    with pytest.raises(ConfigError, match="no layer named 'k_prj'"):
        fit("--model.lora.target_modules [q_proj,k_prj]")


def test_sampling_copies_leave_the_base_unchanged(tmp_path):
    policy = Policy(Pretrained(tiny.save(tmp_path, num_hidden_layers=1)), lora=LoRA(4, target_modules=["q_proj"]))
    for weight in policy.trained_parameters().values():
        torch.nn.init.normal_(weight)
    before = {name: weight.clone() for name, weight in policy.model.named_parameters()}
    for _ in range(10):
        policy.sampling_copy()
    assert_close(dict(policy.model.named_parameters()), before, atol=0)


@pytest.mark.parametrize("quantised", [False, True])
def test_final_gives_the_trained_logprobs_as_an_adapter_and_merged(fit, tmp_path, quantised):
    base = tiny.save(tmp_path / "model", hidden_size=64, head_dim=16)
    flags = "--callbacks.export.merge true --trainer.callbacks+ scripted.Inspect"
    run = fit(SGD, LORA, flags, "--model.quantization 4bit" * quantised, model=base)
    assert run.cli.model.policy.stock_reason is None
    assert max(run.column("train/logprob_gap")) < 1e-4
    options = {
        "quantization_config": BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4"),
        "device_map": "cpu",
    }
    stock = AutoModelForCausalLM.from_pretrained(base, **options if quantised else {})
    for model in PeftModel.from_pretrained(stock, run.path / "final").train(), naive.load(run.path / "final/merged"):
        logprobs = torch.cat([naive.trained_logprobs(model, record) for record in run.rollouts(1)])
        torch.testing.assert_close(logprobs, torch.load(run.path / "rank0.pt")["logprobs"], atol=1e-4, rtol=0)


def test_merging_an_adapter_on_tied_embeddings_unties_them(fit):
    run = fit(SGD, LORA, "--model.lora.target_modules [lm_head,embed_tokens] --callbacks.export.merge true")
    record = run.rollouts()[0]
    merged, adapter = naive.load(run.path / "final/merged"), adapted(run.path / "final")
    torch.testing.assert_close(naive.logprobs(merged, record), naive.logprobs(adapter, record), atol=1e-4, rtol=0)


def test_a_bf16_sampler_sees_an_adapter_too_small_to_change_a_bf16_weight(llama):
    policy = Policy(Pretrained(llama), dtype=torch.bfloat16, lora=LoRA(4))
    for name, weight in policy.trained_parameters().items():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=1e-4)
    layer = "model.layers.0.self_attn.o_proj"
    inputs = torch.randn(64, 32)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        sampled, trained = (model.get_submodule(layer)(inputs) for model in (policy.sampling_copy(), policy.model))
        base = policy.model.get_submodule(layer).base_layer(inputs)
    assert (sampled != trained).sum() < (base != trained).sum() / 10


def test_a_qlora_adapter_is_evaluated_on_its_4_bit_base(fit, tmp_path):
    run = fit(SGD, LORA, "--model.quantization 4bit", model=tiny.save(tmp_path / "model", hidden_size=64, head_dim=16))
    args = runs.arguments(str(run.path / "final"), None, [ROOM, "--model.quantization 4bit"], "validate")
    assert runs.in_process(args).model.evaluation == run.cli.model.evaluation


def test_a_checkpoint_holds_no_frozen_weights(fit, tmp_path):
    model = tiny.save(tmp_path / "model", hidden_size=128, head_dim=32, intermediate_size=256)
    full, lora = (fit("--model.kl_coef 0.1", flags, model=model) for flags in ("", LORA))
    full_size, lora_size = ((run.path / "checkpoints/last.ckpt").stat().st_size for run in (full, lora))
    assert full_size < 3.1 * 4 * naive.load(model).num_parameters(), "the weights and Adam's two moments"
    assert lora_size < full_size / 5
