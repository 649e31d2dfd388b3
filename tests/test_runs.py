"""Run folders, and resuming in them."""

import errno
import signal
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import yaml

from rlmodules import checkpoint_io
from rlmodules.arguments import expand, import_plugins
from rlmodules.errors import ConfigError, RunError
from rlmodules.policy.loading import Pretrained
from rlmodules.run_keeper import RunKeeper
from rlmodules.run_names import run_name
from tests import forks, runs, tiny
from tests.runs import ROOM, assert_close

SIX_STEPS = "--trainer.max_steps 6 --trainer.val_check_interval 2 --model.kl_coef 0.1 --model.learning_rate 0.01"
SIX_STEPS += " --model.sampling.max_new_tokens 3"
SCHEDULES = ["--model.rate_schedule", "cosine", "--data.schedule", "cosine", "--data.task.levels", "[{}, {padding: 2}]"]
LAST = "--ckpt_path last"


def crash_before(step):
    return f"--trainer.callbacks+ scripted.Break --trainer.callbacks.step {step}"


def crashes():
    return pytest.raises(Exception, check=lambda error: type(error).__name__ == "Crash")


def assert_same_run(resumed, unbroken):
    assert resumed.rollouts() == unbroken.rollouts()
    assert resumed.untimed_rows() == unbroken.untimed_rows()
    assert_close(resumed.weights(), unbroken.weights(), atol=0)


@pytest.mark.parametrize("data", ["", "--data.train_size 6", "--data.train_size 7 --trainer.max_epochs 2"])
def test_a_resumed_run_equals_an_unbroken_one(fit, tmp_path, data):
    """One run crashes with no checkpoint, then right after one and later, at and between validations and epochs."""
    flags, run = (SIX_STEPS, SCHEDULES, data, LAST), runs.Folder(tmp_path / "broken")
    for every, crash, saved in (5, 2, None), (2, 2, 2), (3, 3, 3), (3, 5, 3), (4, 5, 4):
        with crashes():
            fit(*flags, f"--callbacks.checkpoints.every_n_steps {every}", crash_before(crash), folder=run.path)
        last = run.path / "checkpoints/last.ckpt"
        assert (checkpoint_io.load(last)["global_step"] if last.exists() else None) == saved
    assert_same_run(fit(*flags, folder=run.path), fit(*flags))


@pytest.mark.parametrize(
    "mode",
    [
        "--model.lora.rank 4",
        "--model.lora.rank 4 --model.quantization 4bit",
        "--model.optimizer bitsandbytes.optim.AdamW8bit",
        "--trainer.precision bf16-mixed",
        "--model.updates_per_step 2",
    ],
)
def test_every_mode_resumes_exactly(fit, tmp_path, mode):
    model = tiny.save(tmp_path / "model", hidden_size=64, head_dim=16)
    flags = SIX_STEPS, mode, "--callbacks.checkpoints.every_n_steps 3", LAST
    with crashes():
        fit(*flags, crash_before(4), model=model, folder=tmp_path / "broken")
    assert_same_run(fit(*flags, model=model, folder=tmp_path / "broken"), fit(*flags, model=model))


@pytest.mark.parametrize("data", ["", "--data.train_size 6"])
def test_a_finished_run_can_be_made_longer(fit, data):
    short = fit(SIX_STEPS, data, "--trainer.max_steps 3")
    longer, unbroken = fit(SIX_STEPS, data, LAST, folder=short.path), fit(SIX_STEPS, data)
    assert longer.rollouts() == unbroken.rollouts()
    assert [row["step"] for row in longer.rows() if "val/reward" in row] == [0, 2, 3, 4, 6]
    assert_close(longer.weights(), unbroken.weights(), atol=0)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGINT"])
def test_a_signal_saves_at_the_end_of_the_step_and_exits_non_zero(fit, llama, tmp_path, name):
    args = runs.arguments(llama, tmp_path / "run", [SIX_STEPS, crash_before(2), f"--trainer.callbacks.send {name}"])
    assert f"Stopped by {name} after 3 steps" in forks.run(runs.MAIN, *args, code=128 + getattr(signal, name))
    assert runs.Folder(tmp_path / "run").checkpoints() == ["last.ckpt", "step-000003.ckpt"]
    assert_same_run(fit(SIX_STEPS, LAST, folder=tmp_path / "run"), fit(SIX_STEPS))


def test_one_command_starts_resumes_and_then_does_nothing(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = [SIX_STEPS, "--callbacks.checkpoints.every_n_steps 1", LAST]
    with crashes():
        runs.in_process(runs.arguments(llama, None, [*flags, crash_before(3)]))
    other = runs.in_process(runs.arguments(llama, None, [*flags, "--seed_everything 1"]))
    resumed = runs.in_process(runs.arguments(llama, None, flags))
    assert (other.run.checkpoint, resumed.trainer.global_step) == (None, 6)
    assert resumed.run.checkpoint
    assert len(list((tmp_path / "runs").iterdir())) == 2

    before = {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("*")}
    monkeypatch.setattr(Pretrained, "load", lambda *args: pytest.fail("the model was loaded"))
    runs.in_process(runs.arguments(llama, None, flags))
    assert {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_new_run_never_overwrites_an_old_one(fit, llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (runs.in_process(runs.arguments(llama, None, [])).run.folder for _ in range(2))
    assert second.name == f"{first.name}-2"
    with pytest.raises(ConfigError, match="already holds a run"):
        fit(folder=first)


def test_an_earlier_checkpoint_branches_into_a_new_folder(fit, llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = fit(SIX_STEPS, runs.KEEP_ALL)
    rollouts, path = run.rollouts(), run.path / "checkpoints/step-000004.ckpt"
    branch = runs.Folder(runs.in_process(runs.arguments(llama, None, [SIX_STEPS, f"--ckpt_path {path}"])).run.folder)
    assert branch.rollouts() == [record for record in rollouts if record["step"] >= 4]
    assert run.rollouts() == rollouts


BEST_IS_FIRST = "--callbacks.checkpoints.monitor train/learning_rate --model.rate_schedule linear"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("checkpoint", ["best", "run/checkpoints/step-000001.ckpt"])
def test_a_run_is_rolled_back_only_when_a_flag_names_its_folder(fit, tmp_path, monkeypatch, checkpoint):
    monkeypatch.chdir(tmp_path)
    run = fit(BEST_IS_FIRST, "--trainer.max_steps 3", folder=tmp_path / "run")
    before, command = contents(run.path), f"fit --config run/config.yaml --ckpt_path {checkpoint} --trainer.max_steps 2"
    branch = runs.Folder(runs.in_process(command.split()).run.folder)
    assert {record["step"] for record in branch.rollouts()} == {1}
    assert contents(run.path) == before
    runs.in_process([*command.split(), "--trainer.default_root_dir", "run"])
    assert {record["step"] for record in run.rollouts()} == {0, 1}


def test_a_renamed_runs_config_leaves_the_run_that_took_its_name_alone(fit, llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit(BEST_IS_FIRST, folder=tmp_path / "mine").path.rename("old")
    before = contents(fit(BEST_IS_FIRST, "--trainer.max_steps 3", folder=tmp_path / "mine").path)
    for command, name in ("test", "last"), ("test", "best"), ("fit", "best"):
        cli = runs.in_process([command, "--config", "old/config.yaml", "--ckpt_path", name])
        assert cli.run.checkpoint == Path(f"old/checkpoints/{name}.ckpt")
    untrained = runs.in_process(["test", "--config", "old/config.yaml", "--model.name", llama])
    assert untrained.run.folder.name.startswith("eval-")
    assert contents(tmp_path / "mine") == before


@pytest.mark.parametrize("first_end", [1, 3, 4])
def test_a_run_that_ended_within_an_epoch_goes_on_to_all_its_epochs(fit, first_end):
    flags = "--data.train_size 9 --trainer.max_epochs 2 --model.learning_rate 0.01"
    short = fit(flags, f"--trainer.max_steps {first_end}")
    longer, unbroken = (fit(flags, LAST, "--trainer.max_steps -1", folder=folder) for folder in (short.path, None))
    assert len(longer.column("train/reward")) == 6 and "val/reward" in longer.rows()[-1]
    assert_close(longer.weights(), unbroken.weights(), atol=0)


@pytest.mark.parametrize("needs_base", ["--model.lora.rank 4", "--model.kl_coef 0.1"])
def test_a_run_is_refused_once_the_run_that_it_was_built_on_has_trained_further(fit, needs_base):
    base = fit()
    built = fit(needs_base, model=str(base.path / "final"))
    resume = f"fit --config {built.path}/config.yaml {LAST} --trainer.max_steps".split()
    runs.in_process([*resume, "3"])
    fit(LAST, "--trainer.max_steps 3", folder=base.path)
    assert runs.in_process([*resume, "3"]).trainer.global_step == 0, "a finished run needs no weights"
    with pytest.raises(ConfigError, match="started from other weights"):
        runs.in_process([*resume, "4"])
    with pytest.raises(ConfigError, match="trained on other weights") if "lora" in needs_base else nullcontext():
        runs.in_process(["test", "--run", str(built.path)])


def test_a_finished_run_is_exported_again_once_its_marker_is_deleted(fit):
    run = fit("--model.lora.rank 4")
    rows = run.rows()
    (run.path / ".finished").unlink()
    fit("--model.lora.rank 4 --callbacks.export.merge true", LAST, folder=run.path)
    assert (run.path / "final/merged/model.safetensors").exists() and run.rows() == rows
    before = contents(run.path)
    assert contents(fit("--model.lora.rank 4", LAST, folder=run.path).path) == before


def test_best_branches_even_when_it_is_the_newest_checkpoint(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = fit(BEST_IS_FIRST, "--trainer.max_steps 1")
    before = contents(run.path)
    runs.in_process(f"fit --config {run.path}/config.yaml --ckpt_path best --trainer.max_steps 2".split())
    assert contents(run.path) == before


def test_a_config_beside_some_other_checkpoints_folder_is_no_runs_own(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "config.yaml").write_text("trainer: {default_root_dir: runs/mine}")
    command = ["test", "--config", str(tmp_path / "config.yaml"), "--ckpt_path", "best"]
    assert expand(command) == command


def write_questions(path, levels):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [f"{n} + {level}?,{n + level},{level}" for level in range(levels) for n in range(40)]
    path.write_text("\n".join(["question,answer,level", *rows]))


def test_a_file_that_gains_a_level_can_be_tested_on_but_not_resumed(fit, tmp_path):
    write_questions(tmp_path / "q.csv", levels=2)
    run = fit(f"--data.task.name math --data.task.path {tmp_path}/q.csv", ROOM)
    write_questions(tmp_path / "q.csv", levels=3)
    with pytest.raises(ConfigError, match="had 2 levels, but its task now has 3"):
        runs.in_process(f"fit --config {run.path}/config.yaml {LAST} --trainer.max_steps 9".split())
    assert "test/accuracy/level_2" in runs.in_process(f"test --run {run.path} {LAST}".split()).model.evaluation


@pytest.mark.parametrize("path", ["data/q.csv", "data"])
def test_a_relative_path_never_names_other_data_from_another_working_folder(fit, tmp_path, monkeypatch, path):
    for name, levels in ("here", 1), ("copy", 1), (".", 2):
        write_questions(tmp_path / name / "data/q.csv", levels)
    monkeypatch.chdir(tmp_path / "here")
    run = fit(f"--data.task.name math --data.task.path {path}", ROOM, folder=tmp_path / "here/runs/a")
    test = ["test", "--run", str(run.path.rename(tmp_path / "here/moved"))]
    for name in "here", "copy":
        monkeypatch.chdir(tmp_path / name)
        runs.in_process(test)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=f"trained on '.*here/{path}', but from here '{path}' is other data"):
        runs.in_process(test)
    runs.in_process([*test, "--data.task.path", str(tmp_path / path)])


def test_the_plugins_flag_says_where_a_configs_plugin_now_is(tmp_path):
    (tmp_path / "config.yaml").write_text("plugins: [gone/scripted.py]")
    assert import_plugins(["--config", str(tmp_path / "config.yaml"), "--plugins", runs.PLUGIN]) == [runs.PLUGIN]


def test_an_override_on_resume_takes_effect_or_is_refused(fit):
    folder = fit("--model.learning_rate 0.01").path
    for flags, key in ("--seed_everything 1", "seed_everything"), ("--data.task.options.turns 2", "data.task.options"):
        with pytest.raises(ConfigError, match=f"a run with {key}"):
            fit(flags, LAST, folder=folder)
    run = fit("--trainer.max_steps 3 --model.learning_rate 0.002 --model.weight_decay 0.5", LAST, folder=folder)
    assert run.column("train/learning_rate") == [0.01, 0.01, 0.002]
    assert run.cli.trainer.optimizers[0].param_groups[0]["weight_decay"] == 0.5


def test_a_full_disk_leaves_the_last_checkpoint_whole(fit, tmp_path, monkeypatch):
    flags, save = (SIX_STEPS, "--callbacks.checkpoints.every_n_steps 1", LAST), torch.save

    def fills_up(checkpoint, file):
        if checkpoint["global_step"] < 4:
            return save(checkpoint, file)
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left"):
        patch.setattr(torch, "save", fills_up)
        fit(*flags, folder=tmp_path / "run")
    assert runs.Folder(tmp_path / "run").checkpoints() == ["last.ckpt", "step-000003.ckpt"]
    assert_same_run(fit(*flags, folder=tmp_path / "run"), fit(*flags))


def test_a_failed_export_loses_no_step_and_is_tried_again(fit, tmp_path, monkeypatch):
    def full_disk(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    flags, run = (LAST, "--model.lora.rank 4 --callbacks.export.merge true"), runs.Folder(tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left"):
        patch.setattr("callbacks.export.save_merged", full_disk)
        fit(*flags, folder=run.path)
    assert run.checkpoints() == ["last.ckpt", "step-000002.ckpt"]
    assert (run.path / "final/adapter_model.safetensors").exists()
    rows = run.rows()
    fit(*flags, folder=run.path)
    assert (run.path / "final/merged/model.safetensors").exists() and run.rows() == rows


@pytest.mark.parametrize("checkpoints", ["--callbacks.checkpoints null", "--callbacks.checkpoints.at_end false"])
def test_a_finished_run_with_no_last_checkpoint_is_left_alone(fit, checkpoints):
    run = fit(checkpoints, LAST)
    rows = run.rows()
    assert fit(checkpoints, LAST, folder=run.path).rows() == rows
    with pytest.raises(ConfigError, match="no checkpoint to go on from"):
        fit(checkpoints, LAST, "--trainer.max_steps 3", folder=run.path)


def test_a_signal_during_the_first_validation_ends_the_run_at_once(llama, tmp_path):
    flags = "--trainer.callbacks+ scripted.Break --trainer.callbacks.step -1 --trainer.callbacks.send SIGTERM"
    assert "step 1/" not in forks.run(runs.MAIN, *runs.arguments(llama, tmp_path, [flags]), code=-signal.SIGTERM)


def test_a_checkpoint_from_a_later_release_is_refused(fit):
    path = fit().path / "checkpoints/last.ckpt"
    torch.save(torch.load(path, weights_only=True) | {"format_version": checkpoint_io.FORMAT_VERSION + 1}, path)
    with pytest.raises(ConfigError, match="Upgrade rlmodules"):
        checkpoint_io.load(path)


def test_a_longer_timeout_resumes_the_same_run(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for timeout in 10, 20:
        runs.in_process(runs.arguments(llama, None, [f"--ckpt_path last --data.task.timeout {timeout}"]))
    assert len(list(tmp_path.glob("runs/*"))) == 1


def test_a_runs_own_config_resumes_it_whatever_else_changes(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = runs.in_process(runs.arguments(llama, None, [])).run.folder
    longer = f"fit --config {folder}/config.yaml {LAST} --trainer.max_steps 3 --callbacks.export null"
    assert runs.in_process(longer.split()).run.checkpoint
    assert list(Path("runs").iterdir()) == [folder]
    tested = runs.in_process(["test", "--run", str(folder)])
    assert Path(tested.trainer.ckpt_path).resolve().name == "step-000003.ckpt", "final/ is of step 2"


def test_a_run_that_is_training_cannot_be_taken_over(fit, llama, tmp_path, monkeypatch):
    def second_copy(self, trainer, *args):
        with pytest.raises(ConfigError, match="Another process is training"):
            fit(LAST, folder=tmp_path / "run")
        refused.append(trainer.global_step)

    refused = []
    monkeypatch.setattr(RunKeeper, "on_train_batch_end", second_copy)
    assert len(fit(LAST, folder=tmp_path / "run").rollouts()) == 24 and refused == [1, 2]


def test_a_run_keeps_its_name_when_the_code_gains_an_option(fit):
    config = yaml.safe_load((fit("--data.schedule gaussian").path / "config.yaml").read_text())
    name = run_name(config)
    del config["model"]["entropy_coef"], config["model"]["sampling"]["top_p"], config["data"]["task"]["rewards"]
    del config["data"]["schedule"]["init_args"]["sigma"]
    assert run_name(config) == name
    config["data"]["schedule"]["init_args"]["sigma"] = 2.0
    assert run_name(config) != name


def test_two_ranks_give_one_error(llama, tmp_path):
    flags = ["--trainer.devices 2 --data.prompts_per_step 1"]
    assert forks.run(runs.MAIN, *runs.arguments(llama, tmp_path / "run", flags), code=2).count("Error: 2 ranks") == 1
