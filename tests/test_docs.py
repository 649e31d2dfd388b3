import re
import subprocess
import sys

import pytest

from tests.runs import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_python_samples_run(page):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text(errors="replace"), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_extensions_of_the_manual_work_together(fit, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(code)
    run = fit(
        "--plugins addition.py best_reply.py --data.task.name addition --trainer.callbacks+ best_reply.BestReply",
        ["--data.task.rewards", "{brevity.py: {weight: 0.2, limit: 60}}", "--trainer.max_steps", "1"],
    )
    assert len(run.cli.datamodule.task.notes) == 2 and run.column("train/reward/brevity") == [1]
    best = max(run.rollouts(), key=lambda record: record["advantage"])
    assert repr(best["messages"][-1]["content"]) in capsys.readouterr().out
