import re
import sys

import pytest

from tests import runs


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("command", ["validate", "test", "predict"])
def test_an_evaluation_counts_its_batches(llama, tmp_path, capsys, monkeypatch, command, terminal):
    (tmp_path / "ask.csv").write_text("question\nOne?\nTwo?\nThree?\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    flags = f"--data.questions {tmp_path}/ask.csv --data.eval_batch_size 2"
    runs.in_process(runs.arguments(llama, tmp_path, [flags], command))
    output = capsys.readouterr().out
    assert re.search(r"batch 1/2  \d:\d\d:\d\d left.*batch 2/2  0:00:00 left\n+(Weights|Wrote)", output, re.DOTALL)
    assert ("\r" in output) == terminal


def test_the_validation_within_fit_leaves_the_count_of_steps_alone(fit, capsys):
    fit("--trainer.val_check_interval 1")
    assert re.findall(r"^\w+ \d+/\d+", capsys.readouterr().out, re.MULTILINE) == ["step 1/2", "step 2/2"]
