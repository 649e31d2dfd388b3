import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from tests import naive, runs, tiny
from tests.runs import SGD


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "qwen3_moe"])
def test_final_is_a_stock_model_with_the_trained_weights_and_its_own_config(fit, tmp_path, architecture):
    model = tiny.save(tmp_path / "model", architecture, generation={"do_sample": True, "top_k": 7})
    run = fit(SGD, "--trainer.callbacks+ scripted.Inspect", model=model)
    final = naive.load(run.path / "final")
    logprobs = torch.cat([naive.trained_logprobs(final, record) for record in run.rollouts(1)])
    torch.testing.assert_close(logprobs, torch.load(run.path / "rank0.pt")["logprobs"], atol=1e-4, rtol=0)
    assert (run.path / "final/config.json").read_text() == (tmp_path / "model/config.json").read_text()
    assert final.generation_config.top_k == 7
    assert AutoTokenizer.from_pretrained(run.path / "final").chat_template == tiny.TEMPLATE


@pytest.mark.parametrize("lora", ["", "--model.lora.rank 2"])
@pytest.mark.parametrize(
    ("architecture", "options"),
    [("phimoe", {"router_jitter_noise": 0.3}), ("mixtral", {"output_router_logits": True})],
)
def test_a_mixture_routes_in_training_as_its_export_does(fit, tmp_path, monkeypatch, architecture, options, lora):
    monkeypatch.setitem(tiny.STOCK, architecture, tiny.GROUPED | {"num_local_experts": 4})
    model = tiny.save(tmp_path / "model", architecture, **options)
    flags = "--model.learning_rate 0 --trainer.max_steps 1 --callbacks.export.merge true"
    run = fit(flags, lora, f"--model.fast_path {architecture == 'phimoe'}", model=model)
    final = naive.load(run.path / ("final/merged" if lora else "final"))
    assert options.items() <= vars(final.config).items()
    assert naive.largest_gap(final, run.rollouts()) < 1e-4 and run.column("train/logprob_gap")[0] < 1e-4


def test_gpt2_merges_from_4_bits_into_a_stock_model(fit, tmp_path):
    flags = "--model.lora.rank 2 --model.quantization 4bit --callbacks.export.merge true"
    run = fit(SGD, flags, "--trainer.callbacks+ scripted.Inspect", model=tiny.save(tmp_path / "model", "gpt2"))
    merged = naive.load(run.path / "final/merged")
    logprobs = torch.cat([naive.trained_logprobs(merged, record) for record in run.rollouts(1)])
    torch.testing.assert_close(logprobs, torch.load(run.path / "rank0.pt")["logprobs"], atol=1e-3, rtol=0)


def test_a_base_that_was_saved_in_4_bits_takes_an_adapter_as_in_qlora(fit, llama, tmp_path):
    four_bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    options = {"quantization_config": four_bits, "dtype": torch.bfloat16, "device_map": {"": "cpu"}}
    AutoModelForCausalLM.from_pretrained(llama, **options).save_pretrained(base := tmp_path / "base")
    tiny.tokenizer().save_pretrained(base)
    flags = "--model.lora.rank 2 --callbacks.export.merge true --trainer.callbacks+ scripted.Inspect"
    run = fit(SGD, flags, model=str(base))
    merged = naive.load(run.path / "final/merged")
    logprobs = torch.cat([naive.trained_logprobs(merged, record) for record in run.rollouts(1)])
    torch.testing.assert_close(logprobs, torch.load(run.path / "rank0.pt")["logprobs"], atol=1e-3, rtol=0)
    scores = runs.in_process(["test", "--run", str(run.path)]).model.evaluation
    assert scores == runs.in_process(["test", "--run", str(run.path), "--ckpt_path", "last"]).model.evaluation
