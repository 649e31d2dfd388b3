import pytest

from rlmodules.errors import ConfigError


def test_the_last_k_are_kept_and_an_odd_last_step_is_saved(fit):
    run = fit("--trainer.max_steps 7 --callbacks.checkpoints.every_n_steps 2 --callbacks.checkpoints.keep_last 2")
    assert run.checkpoints() == ["last.ckpt", "step-000006.ckpt", "step-000007.ckpt"]
    assert (run.path / "checkpoints/last.ckpt").resolve().name == "step-000007.ckpt"


def test_checkpoints_by_time(fit):
    flags = "--trainer.max_steps 3 --callbacks.checkpoints.keep_last null --callbacks.checkpoints.every_n_minutes"
    assert len(fit(f"{flags} 1e-9").checkpoints()) == 4
    assert len(fit(f"{flags} 60").checkpoints()) == 2
    assert not (fit(f"{flags} 60 --callbacks.checkpoints.at_end false").path / "checkpoints").exists()


@pytest.mark.parametrize("mode", [max, min])
@pytest.mark.parametrize(("metric", "steps_later"), [("val/reward", 0), ("train/reward", 1)])
def test_the_best_is_kept_across_a_resume(fit, mode, metric, steps_later):
    flags = f"--callbacks.checkpoints.monitor {metric} --callbacks.checkpoints.mode {mode.__name__} --ckpt_path last"
    flags += " --trainer.val_check_interval 1 --model.learning_rate 0.01"
    run = fit(flags, "--trainer.max_steps 6", folder=fit(flags, "--trainer.max_steps 4").path)
    values = {int(row["step"]) + steps_later: row[metric] for row in run.rows() if metric in row}
    best = f"step-{mode(values.keys() - {0}, key=values.get):06d}.ckpt"
    assert (run.path / "checkpoints/best.ckpt").resolve().name == best
    assert set(run.checkpoints()) == {"best.ckpt", "last.ckpt", best, "step-000006.ckpt"}


@pytest.mark.parametrize("name", ["val/acuracy", "accuracy", "train/acuracy"])
def test_a_misspelt_metric_is_refused(fit, name):
    with pytest.raises(ConfigError, match=r"Did you mean '\w+/accuracy'"):
        fit(f"--callbacks.checkpoints.monitor {name}")
