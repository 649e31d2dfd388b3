import re

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from tests import forks, tiny
from tests.manual import PAGES, blocks, save_files
from tests.runs import ROOM, ROOT
from tests.sandboxed import needs_sandbox


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    (tmp_path / "samples.py").write_text("\n".join(blocks(page, "python")))
    forks.run(tmp_path / "samples.py")


@pytest.mark.long
@needs_sandbox
def test_commands_run(tmp_path, monkeypatch):
    tokenizer = AutoTokenizer.from_pretrained(tiny.SMOLLM)
    sizes = tiny.GROUPED | {"vocab_size": len(tokenizer), "max_position_embeddings": 8192, "hidden_size": 8}
    sizes["num_hidden_layers"] = 1
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **sizes))
    with torch.no_grad():  # it ends a reply within about ten tokens
        model.model.embed_tokens.weight[:, 0] = 1
        model.lm_head.weight[tokenizer.eos_token_id, 0] = 3
    for part in tokenizer, model:
        part.save_pretrained(tmp_path / "model")
    monkeypatch.setenv("WANDB_MODE", "offline")
    output = forks.run(ROOT / "tests/manual.py", tmp_path / "model", tmp_path)
    assert output.count("$ python main.py") > 30


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(errors="replace"), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_extensions_of_the_manual_work_together(fit, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_files(ROOT / "docs/extending.md")
    run = fit(
        ROOM,
        "--plugins addition.py best_reply.py --data.task.name addition --trainer.callbacks+ best_reply.BestReply",
        ["--data.task.rewards", "{brevity.py: {weight: 0.2, limit: 60}}", "--trainer.max_steps", "1"],
    )
    assert len(run.cli.datamodule.task.notes) == 2 and run.column("train/reward/brevity") == [1]
    best = max(run.rollouts(), key=lambda record: record["advantage"])
    assert repr(best["messages"][-1]["content"]) in capsys.readouterr().out
