import pytest
import torch
from transformers import AutoTokenizer

from tests import naive, tiny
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
