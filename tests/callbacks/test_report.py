import pytest

from tests.logged import page_data
from tests.test_runs import crashes

REPORT = "--trainer.callbacks+ callbacks.Report"


def shown_steps(folder):
    return [group["step"] for group in page_data(folder / "report.html")["groups"][folder.name]]


def test_the_last_page_has_the_whole_run(fit):
    run = fit(REPORT)
    lines = page_data(run.path / "report.html")["experiments"][0]["lines"]
    assert lines["train/reward"]["y"] == pytest.approx(run.column("train/reward"), rel=1e-3)
    assert lines["val/accuracy"]["x"] == [0, 2]
    assert shown_steps(run.path) == [0, 0, 0, 1, 1, 1]
    assert ">unfinished<" not in (run.path / "report.html").read_text()


def test_a_page_is_written_during_the_run(fit, tmp_path, monkeypatch):
    monkeypatch.setattr("callbacks.report.TIME_SHARE", float("inf"))
    crash = ["--trainer.callbacks+", "{class_path: scripted.Break, init_args: {step: 1}}"]
    with crashes():
        fit(REPORT, "--trainer.callbacks.every_n_seconds 0", crash, folder=tmp_path / "run")
    assert shown_steps(tmp_path / "run") == [0, 0, 0]


def test_a_failing_report_leaves_the_run_whole(fit, monkeypatch):
    monkeypatch.setattr("callbacks.report.write_report", lambda *args, **kwargs: 1 / 0)
    with pytest.warns(UserWarning, match="The report was not written: division by zero"):
        run = fit(REPORT, "--trainer.callbacks.every_n_seconds 0")
    assert (run.path / ".finished").exists()
