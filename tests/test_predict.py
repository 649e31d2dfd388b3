import errno
import json
import os
import signal
from pathlib import Path

import pytest
from lightning import Callback

from rlmodules.errors import ConfigError, RunError
from rlmodules.policy import Policy
from tests import forks, runs

COMPLETE, PARTIAL = Path("run/ask-answers.jsonl"), Path("run/ask-answers.jsonl.partial")


class Disturb(Callback):
    """On one rank, within a batch: send a signal, or else write the output file as another program would."""

    def __init__(self, send: str | None = None, rank: int = 0, batch: int = 1):
        self.send, self.rank, self.batch = send, rank, batch

    def on_predict_batch_start(self, trainer, pl_module, batch, batch_idx):
        if (batch_idx, trainer.global_rank) == (self.batch, self.rank):
            os.kill(os.getpid(), getattr(signal, self.send)) if self.send else COMPLETE.write_text("mine")

    on_validation_batch_start = on_test_batch_start = on_predict_batch_start


def disturb(**options):
    return ["--trainer.callbacks+", json.dumps({"class_path": f"{__name__}.Disturb", "init_args": options})]


def rows(path):
    return [json.loads(line)["row"] for line in path.read_text().splitlines()]


@pytest.fixture
def command(llama, tmp_path, monkeypatch):
    """The arguments that answer seven questions in four batches."""
    monkeypatch.chdir(tmp_path)
    Path("ask.csv").write_text("question\n" + "".join(f"Is it {number}?\n" for number in range(7)))
    usual = "--data.questions ask.csv --data.eval_batch_size 2"
    return lambda *flags: runs.arguments(llama, "run", [usual, *flags], "predict")


@pytest.fixture
def no_model(monkeypatch):
    monkeypatch.setattr(Policy, "__init__", lambda *args, **kwargs: pytest.fail("the model was loaded"))


@pytest.mark.parametrize(
    ("name", "code", "finished"), [("SIGINT", 1, 2), ("SIGTERM", 143, 4), ("SIGKILL", -signal.SIGKILL, 2)]
)
def test_finished_answers_outlive_a_signal_and_the_next_command(command, name, code, finished):
    output = forks.run(runs.MAIN, *command(disturb(send=name)), code=code)
    assert name == "SIGKILL" or f"The first {finished} answers are in {PARTIAL}" in output
    runs.in_process(command())
    assert rows(PARTIAL) == list(range(finished)) and not COMPLETE.exists()
    assert rows(Path("run/ask-answers-2.jsonl")) == list(range(7))
    with pytest.raises(ConfigError, match="unfinished answers"):
        runs.in_process(command(f"--data.output {COMPLETE}"))


def test_a_stop_before_the_first_answer_leaves_no_file(command):
    forks.run(runs.MAIN, *command(disturb(send="SIGINT", batch=0)), code=1)
    assert not list(Path("run").iterdir())


def test_two_ranks_answer_as_one_does_and_both_stop_for_a_signal_to_one(command):
    forks.run(runs.MAIN, *command("--trainer.devices 2", disturb(send="SIGTERM", rank=1)), ranks=2, code=143)
    assert rows(PARTIAL) == [0, 1, 2, 3]
    output = forks.run(runs.MAIN, *command("--trainer.devices 2 --data.output new/two.jsonl"), ranks=2)
    assert output.count("batch 4/4") == output.count("Wrote 7 answers") == 1
    runs.in_process(command("--data.output new/one.jsonl"))
    one, two = (path.read_text() for path in Path("new").iterdir())
    assert one == two


@pytest.mark.parametrize("name", ["validate", "test"])
def test_the_other_evaluations_stop_on_two_ranks_too(command, name):
    _, *flags = command("--trainer.devices 2 --data.eval_size 8 --callbacks.results null", disturb(send="SIGTERM"))
    assert "batch 3/4" not in forks.run(runs.MAIN, name, *flags, ranks=2, code=143)


def test_a_file_that_appears_meanwhile_is_not_replaced(command):
    with pytest.raises(RunError, match="complete answers stay"):
        runs.in_process(command(disturb()))
    assert COMPLETE.read_text() == "mine" and rows(PARTIAL) == list(range(7))


@pytest.mark.parametrize("output", ["ask.csv/x.jsonl", "ask.csv/new/x.jsonl", "x" * 250, "dangling/x.jsonl"])
def test_a_bad_output_path_is_refused_before_the_model_loads(command, no_model, output):
    Path("dangling").symlink_to("nowhere")
    with pytest.raises(ConfigError, match=f"Cannot write '{output}'"):
        runs.in_process(command(f"--data.output {output}"))


def test_an_unwritable_run_folder_is_refused_before_the_model_loads(command, no_model, monkeypatch):
    def refuse(dir):  # root may write whatever the mode of a folder is
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr("rlmodules.answer_file.TemporaryFile", refuse)
    with pytest.raises(ConfigError, match=f"Cannot write '{COMPLETE}': Permission denied"):
        runs.in_process(command())


def test_a_long_question_is_refused_by_its_line_before_the_model_loads(command, no_model):
    Path("ask.csv").write_text(f"question\nOne?\n{'Why? ' * 200}\nThree?\n")
    with pytest.raises(ConfigError, match=r"ask\.csv, line 3: .* too long"):
        runs.in_process(command())
    assert not Path("run").exists()


def test_the_refusal_of_a_mixture_names_flags_that_work(command):
    mixture = ["--data.task.name", "mixture", "--data.task.mix", "[{name: scripted}, {name: secret}]"]
    with pytest.raises(ConfigError, match="mixture") as refusal:
        runs.in_process(command(mixture))
    math = "--data.task.name math --data.task.path ask.csv --data.task.options.answer_column null"
    for flags in "--data.task.name countdown", math:
        assert flags in str(refusal.value) and "--data.task.mix []" in str(refusal.value)
        runs.in_process(command(mixture, "--data.task.mix [] --model.sampling.max_new_tokens 48", flags))
    assert [rows(path) for path in Path("run").iterdir()] == [list(range(7))] * 2
