"""Episodes of several turns, with real chat templates, and a task that needs its second turn."""

from importlib.resources import files
from statistics import fmean

import pytest
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from tests import naive, tiny
from tests.runs import ROOM


@pytest.mark.parametrize("template", ["smollm2", "qwen3"])
def test_logprobs_agree_over_turns_with_a_real_chat_template(fit, tmp_path, template):
    tokenizer = AutoTokenizer.from_pretrained(tiny.SMOLLM)
    if template == "qwen3":  # its markers are SmolLM2's too, and its thinking tags are one token each
        pytest.importorskip("trl")
        tokenizer.chat_template = (files("trl") / "chat_templates/qwen3.jinja").read_text()
        tokenizer.add_tokens(["<think>", "</think>"])
    sizes = tiny.GROUPED | {"vocab_size": len(tokenizer), "initializer_range": 0.15}
    config = AutoConfig.for_model("qwen3", eos_token_id=tokenizer.eos_token_id, **sizes)
    AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    budget = "--model.thinking.min_tokens 2 --model.thinking.max_tokens 3"
    flags = "--data.task.options.turns 4 --trainer.max_steps 1 --trainer.limit_val_batches 0 --model.group_size 2"
    run = fit(ROOM, budget, flags, model=str(tmp_path / "model"))
    assert run.column("train/turns") == [4] and run.column("train/logprob_gap")[0] < 1e-4
    assert naive.largest_gap(naive.load(tmp_path / "model"), run.rollouts()) < 1e-3
    for record in run.rollouts():
        assert tokenizer.decode(record["token_ids"]).count("<|im_end|>\n<|im_start|>assistant\n<think>") == 4


def test_a_tiny_model_learns_to_use_what_its_first_turn_observed(fit, tmp_path):
    flags = "--data.task.name secret --model.sampling.max_new_tokens 1 --model.group_size 32 --model.learning_rate 4e-3"
    model = tiny.save(tmp_path / "model", initializer_range=0.05)
    run = fit(flags, "--trainer.max_steps 60 --trainer.limit_val_batches 0 --data.prompts_per_step 2", model=model)
    accuracy = run.column("train/accuracy")
    assert fmean(accuracy[:5]) < 0.6 and fmean(accuracy[-5:]) > 0.85, "without the observation, a half is the best"
