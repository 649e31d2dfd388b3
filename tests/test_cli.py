import json
import re
import sys
from itertools import zip_longest

import pytest
import yaml

from callbacks import Progress
from rlmodules import cli, commands
from rlmodules.arguments import expand
from rlmodules.errors import ConfigError
from rlmodules.policy.loading import Pretrained
from tests import forks, naive, runs, tiny
from tests.runs import ROOT

COUNTDOWN = "--data.task.name countdown"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model.lerning_rate 1", "Unknown option 'model.lerning_rate'. Did you mean 'model.learning_rate'?"),
        ("--trainer.max_step 1", "Did you mean 'trainer.max_steps'?"),
        ('--config {"data":{"prompt_per_step":1}}', "Did you mean 'data.prompts_per_step'?"),
        ("--model.thinking.max_token 3", "Unknown option 'model.thinking.max_token'"),
        ("--data.schedule gaussian --data.schedule.sigm 3", "Unknown option 'data.schedule.sigm' of gaussian"),
        ("--data.schedule gausian", "Did you mean 'gaussian'?"),
        ("--data.schedule gaussian --data.schedule.sigma 0", "sigma must be above 0"),
        ("--data.schedule gaussian --data.schedule.min_prob 2", "min_prob (2.0) must be"),
        ("--data.task.name countdwn", "Unknown task 'countdwn'. Did you mean 'countdown'?"),
        (f"{COUNTDOWN} --data.task.options.max_valu 3", "Unknown option 'max_valu'. Did you mean 'max_value'?"),
        (f"{COUNTDOWN} --data.task.options.min_value 101", "min_value (101) is above max_value (100)"),
        (f"{COUNTDOWN} --data.task.options.min_value 0", "min_value must be positive"),
        ("--data.task.levels []", "levels is empty"),
        ("--model.name HuggingFaceTB/SmolLM2-135M-Instrct", "Cannot load model 'HuggingFaceTB/SmolLM2-135M-Instrct'"),
        ("--model.name ./no/such/folder", "Cannot load model './no/such/folder'"),
        ("--model.thinking.min_tokens 5 --model.thinking.max_tokens 4", "min_tokens (5) is above"),
        ("--model.thinking.max_tokens 7", "leaves no room for an answer"),
        ("--model.prefill <think>", "model.thinking is null"),
        ("--data.task.options.padding 500", "exceed the model's context of 512 tokens"),
        ("--model.group_size x", "model.group_size: Expected a int. Got value: x"),
        ("--model.group_size 1", "group_size must be at least 2 for GroupNormalised"),
        ("--model.sampling.temperature 0", "temperature must be above 0"),
        ("--model.quantization 4bit", "Add --model.lora.rank"),
        ("--model.optimizer nowhere.Adam", "No module named 'nowhere'"),
        ("--callbacks.rollouts nowhere.Log", "No module named 'nowhere'"),
        ("--callbacks.checkpoints.keep_last 0", "keep_last must be above 0"),
        ("--callbacks.hub callbacks.HubUpload --callbacks.export null", "Keep both"),
        ("--trainer.precision bf16-true", "trained weights stay in fp32"),
        ("--trainer.strategy deepspeed", "auto, fsdp or ddp"),
        ("--trainer.devices 0", "trainer.devices is a count"),
        ("--trainer.val_check_interval 0", "val_check_interval is 0"),
        ("--model.optimizer_options.lr 0.1", "model.learning_rate"),
        ("--callbacks.checkpoints.monitor val/reward --trainer.limit_val_batches 0", "validation is off"),
        ("--trainer.max_epochs 2", "set data.train_size"),
        ("--config nowhere.yaml", "'nowhere.yaml' is not a file"),
        ("--config countdwn", "Did you mean 'countdown'?"),
        ("--data.task.name family", "Did you mean 'family_relationships'?"),
        (COUNTDOWN, "Raise model.sampling.max_new_tokens to"),
        ("--data.task.name tictactoe --data.task.terminal true", "takes no terminal"),
        ("--data.eval_samples 4", "set data.eval_temperature too"),
        ("--data.task.rewards.lenght 1", "Did you mean 'length'?"),
        ("--data.task.verifier exakt", "Did you mean 'exact'?"),
        ("--data.task.verifier os.getcwd", "must take (content, batch_item)"),
        ("--plugins nowhere.py", "not a Python file"),
        ("--ckpt_path nowhere.ckpt", "does not exist"),
        (f"--ckpt_path {ROOT}/main.py", "not a whole rlmodules checkpoint"),
    ],
)
def test_bad_input_gets_one_line_before_the_model_loads(llama, tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.setattr(sys, "argv", ["main.py", *runs.arguments(llama, tmp_path / "run", [flags])])
    monkeypatch.setattr(Pretrained, "load", lambda *args: pytest.fail("the model was loaded"))
    with pytest.raises(SystemExit) as stop:
        commands.main()
    (error,) = re.findall(r"^Error: .*", capsys.readouterr().err, re.MULTILINE | re.DOTALL)
    assert message in error and error.count("\n") == 1
    assert stop.value.code == 2 and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"load_in_4bit": True}, "4-bit base"),
        ({"load_in_8bit": True}, "in 8 bits"),
        ({"quant_method": "awq"}, "quantised"),
    ],
)
def test_the_weights_of_a_model_that_was_saved_quantised_are_not_trained(fit, tmp_path, method, message):
    model = tiny.save(tmp_path / "model")
    config = json.loads((path := tmp_path / "model/config.json").read_text())
    saved = {"quant_method": "bitsandbytes"} | method
    path.write_text(json.dumps(config | {"quantization_config": saved}))
    with pytest.raises(ConfigError, match=message):
        fit(model=model)


def test_an_option_that_needs_new_optimiser_state_is_refused_on_resume(fit):
    folder = fit("--trainer.max_steps 1").path
    with pytest.raises(ConfigError, match=r"no optimiser state for .*amsgrad"):
        fit("--ckpt_path last --model.optimizer_options.amsgrad true", folder=folder)


CONFIGS = sorted(path.stem for path in ROOT.glob("configs/*.yaml"))
OVERLAYS = list(zip_longest(*(sorted(kind.glob("*.yaml")) for kind in sorted(ROOT.glob("configs/*/")))))
"""One of each kind."""


@pytest.mark.parametrize("config", CONFIGS)
def test_every_config_loads_alone_and_with_a_third_of_the_overlays(monkeypatch, tmp_path, config):
    monkeypatch.setattr(cli.CLI, "fit", lambda *args, **kwargs: None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sums.csv").write_text("question,answer\n1+1?,2\n")
    args = ["fit", "--config", config, *["--data.task.path", "sums.csv"] * (config == "math")]  # it names a hub set
    loaded = runs.in_process(args)
    parser = loaded._parser("fit")
    assert loaded.model.gradient_clip_val == 1.0, "inherited from base.yaml"
    assert loaded.datamodule.task.problem(0, 0).question
    for overlays in OVERLAYS[CONFIGS.index(config) % 3 :: 3]:
        flags = [f"--config={overlay.stem}" for overlay in overlays if overlay]
        parsed = parser.parse_args(expand([*args, *flags, "--model.group_size", "2"])[1:])
        assert parser.instantiate(parsed).data.task.name == loaded.datamodule.task.name


def test_an_error_is_all_that_a_process_prints():
    assert runs.finish(runs.start(["fit", "--nonsense", "1"]), code=2) == "Error: Unknown option 'nonsense'.\n"


@pytest.mark.long
def test_the_debug_config_trains_the_real_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    args = ["fit", "--config", str(ROOT / "configs/debug.yaml"), "--trainer.precision", "32-true"]
    args += [
        "--callbacks.checkpoints=null",
        "--trainer.limit_val_batches=0",
        "--trainer.max_steps=1",
        "--model.group_size=2",
    ]
    args += ["--callbacks.export=null", "--data.prompts_per_step=1"]
    output = forks.run(runs.MAIN, *args)
    (folder,) = (tmp_path / "runs").iterdir()
    assert re.fullmatch("SmolLM2-135M-Instruct-countdown-grpo-balanced-seed0-[0-9a-f]{6}", folder.name)
    assert re.search(r"step 1/1 +reward [\d.]+ +accuracy \d+% +levels 100 +0:00:00 left", output)
    assert f"Files are in runs/{folder.name}" in output and "report.html" in output
    assert naive.largest_gap(naive.load(tiny.SMOLLM), runs.Folder(folder).rollouts(0)) < 1e-3


def test_the_entry_point_freezes_what_outlives_the_first_step_but_no_garbage(llama, tmp_path):
    args = runs.arguments(llama, tmp_path, ["--trainer.callbacks+ scripted.Litter --trainer.max_steps 3"])
    assert re.findall("Step .*", forks.run(runs.MAIN, *args)) == [
        "Step 0: the model is searched, 0 cycles are left",
        "Step 1: the model is frozen, 0 cycles are left",
        "Step 2: the model is frozen, 0 cycles are left",
    ]


def test_the_saved_config_repeats_the_run(fit, tmp_path):
    first = fit("--seed_everything 7 --data.schedule gaussian --model.kl_coef 0.1 --trainer.gradient_clip_val 0.5")
    again = tmp_path / "again"
    output = forks.run(runs.MAIN, "fit", "--config", first.path / "config.yaml", f"--trainer.default_root_dir={again}")
    assert re.search(r"before +after\n +all levels +[\d.]+% +[\d.]+%", output)
    assert runs.Folder(again).rollouts() == first.rollouts()
    assert yaml.safe_load((again / "config.yaml").read_text())["seed_everything"] == 7


def test_validation_runs_before_at_intervals_and_after(fit):
    run = fit("--trainer.max_steps 5 --trainer.val_check_interval 2")
    assert [row["step"] for row in run.rows() if "val/accuracy" in row] == [0, 2, 4, 5]
    assert [row["step"] for row in run.rows() if "train/reward" in row] == [0, 1, 2, 3, 4]
    assert not fit("--trainer.limit_val_batches 0").column("val/accuracy")
    assert len(fit("--trainer.limit_val_batches 1 --data.eval_batch_size 2").cli.model.evaluated[None]) == 2


def test_validate_repeats_the_runs_last_validation_and_a_limit_counts_batches(fit, llama):
    run = fit("--model.learning_rate 0.01")
    levels = ["--data.task.test_levels", "[{padding: 3}]"]

    def scores(command, *flags):
        return runs.in_process(runs.arguments(llama, run.path, [levels, *flags], command)).model.evaluation

    assert scores("validate", "--ckpt_path last") == run.cli.model.evaluation != scores("validate")
    assert "test/accuracy/level_1" not in scores("test", "--trainer.limit_test_batches 1 --data.eval_batch_size 1")


def test_fast_dev_run_takes_one_step_and_writes_nothing(fit):
    run = fit("--trainer.fast_dev_run true")
    assert run.cli.trainer.global_step == 1 and not run.path.exists()


def test_a_logger_gets_the_same_metrics(fit, tmp_path):
    run = fit(f"--trainer.logger CSVLogger --trainer.logger.save_dir {tmp_path}/logs")
    logged = runs.Folder(tmp_path / "logs/lightning_logs/version_0")
    for name in "train/reward", "val/reward":
        assert logged.column(name) == pytest.approx(run.column(name))
    seen = [
        {name: float(value) for name, value in trainer.callback_metrics.items() if not name.startswith("time/")}
        for trainer in (run.cli.trainer, fit().cli.trainer)
    ]
    assert "train/reward" in seen[0] and seen[0] == pytest.approx(seen[1])


def test_callbacks_can_go_or_change_with_no_change_to_training(fit):
    full = fit("--model.learning_rate 0.01")
    removed = " ".join(f"--callbacks.{name} null" for name in cli.CALLBACKS)
    bare = fit("--model.learning_rate 0.01", removed)
    assert [path.name for path in bare.path.glob("[!.]*")] == ["config.yaml"]
    runs.assert_close(bare.cli.model.state_dict(), full.weights(), atol=0)

    swapped = fit("--callbacks.checkpoints ModelCheckpoint --callbacks.progress TQDMProgressBar")
    assert swapped.checkpoints() == ["epoch=0-step=2.ckpt"]
    added = fit(
        "--trainer.callbacks+ scripted.Inspect --trainer.enable_checkpointing false --trainer.enable_progress_bar false"
    )
    assert {path.name for path in added.path.glob("[!.]*")} == {
        "config.yaml",
        "final",
        "metrics.csv",
        "rank0.pt",
        "rollouts",
    }
    assert not any(isinstance(callback, Progress) for callback in added.cli.trainer.callbacks)
