import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from rlmodules.errors import ConfigError
from rlmodules.report import write_report
from tests import logged
from tests.logged import episode, page_data


def rewards(*values):
    return [{"train/reward": value} for value in values]


def test_runs_that_differ_only_by_seed_share_a_band_and_others_are_labelled_by_what_differs(tmp_path, monkeypatch):
    def data(schedule, **arguments):
        return {"prompts_per_step": 4, "schedule": {"class_path": f"some.{schedule}", "init_args": arguments}}

    folders = [
        logged.run(tmp_path / "a/run", rewards(0, 0.5, 1), data=data("Balanced")),
        logged.run(tmp_path / "b/run", rewards(1, 0.25), data=data("Balanced"), seed_everything=1),
        logged.run(tmp_path / "c/run", rewards(0.5), data=data("Gaussian", sigma=1, beta=2)),
        logged.run(tmp_path / "d/run", rewards(0.75), data=data("Gaussian", sigma=3, beta=2)),
    ]
    monkeypatch.chdir(tmp_path)
    assert write_report([*folders, Path("a/run")]) == Path("report.html")
    page = page_data(tmp_path / "report.html")
    assert list(page["groups"]) == ["a/run", "b/run", "c/run", "d/run"]
    assert [(experiment["label"], experiment["runs"]) for experiment in page["experiments"]] == [
        ("schedule=Balanced", 2),
        ("schedule=Gaussian, schedule.sigma=1", 1),
        ("schedule=Gaussian, schedule.sigma=3", 1),
    ]
    band = {"x": [0, 1, 2], "y": [0.5, 0.375, 1], "low": [0, 0.25, 1], "high": [1, 0.5, 1]}
    assert page["experiments"][0]["lines"] == {"train/reward": band}


def test_a_run_that_has_just_started_or_was_killed_has_a_page(tmp_path):
    page = write_report([logged.run(tmp_path / "new")]).read_text()
    assert "No metrics are logged yet" in page and "No rollouts are logged" in page

    folder = logged.run(tmp_path / "killed", rewards(0.5, "nan", 0.125), [[episode("one"), episode("two")]] * 2)
    for name, lost in ("metrics.csv", 3), ("rollouts/step-000001.jsonl", 40):
        (folder / name).write_bytes((folder / name).read_bytes()[:-lost])
    (folder / "rollouts/.step-000002.jsonl.partial").write_text('{"step":2,"gr')
    path = write_report([folder])
    assert page_data(path)["experiments"][0]["lines"] == {"train/reward": {"x": [0], "y": [0.5]}}
    assert [len(group["episodes"]) for group in page_data(path)["groups"]["killed"]] == [2, 1]
    assert "Unreadable lines left out: 1." in path.read_text() and ">unfinished<" in path.read_text()


def test_mistakes_are_named_and_overwrite_nothing(tmp_path):
    folder = logged.run(tmp_path / "run", rewards(1))
    broken = logged.run(tmp_path / "broken")
    (broken / "config.yaml").write_text("a: [")
    for runs, output, message in [
        ([], None, "at least one"),
        ([tmp_path / "nowhere"], None, "is not a folder"),
        ([folder, tmp_path], None, f"For the runs in it, pass {tmp_path}/*"),
        ([broken], None, "is not YAML"),
        ([folder], folder / "metrics.csv", "must end in .html"),
        ([folder], folder / "metrics.csv/page.html", "Cannot write"),
    ]:
        with pytest.raises(ConfigError, match=re.escape(message)):
            write_report(runs, output)
    assert (folder / "metrics.csv").read_text().startswith("step,")


@pytest.mark.parametrize(("steps", "groups"), [(1563, 8), (2, 6250)])
def test_100_000_episodes_give_a_small_page_of_whole_groups_from_all_over_the_run(tmp_path, steps, groups):
    rows = [{f"train/metric{number}": step / 7 for number in range(60)} for step in range(steps)]
    folder = logged.run(tmp_path / "run", rows)
    line = logged.as_jsonl(0, [episode("<é>" * 20)])
    text = "".join(line.replace('"group":0', f'"group":{group}') * 8 for group in range(groups))
    for step in range(steps):
        (folder / f"rollouts/step-{step:06d}.jsonl").write_text(text.replace('"step":0', f'"step":{step}'))
    start = time.process_time()
    path = write_report([folder])
    assert time.process_time() - start < 15 and path.stat().st_size < 10_000_000
    shown = page_data(path)["groups"]["run"]
    assert {len(group["episodes"]) for group in shown} == {8}
    assert (shown[0]["step"], shown[-1]["step"]) == (0, steps - 1)
    quarters = Counter(4 * (group["step"] * groups + group["group"]) // (steps * groups) for group in shown)
    assert min(quarters[quarter] for quarter in range(4)) > len(shown) / 8
    assert f"{8 * len(shown):,} episodes are shown" in path.read_text() and "The rest are left out" in path.read_text()
    curve = page_data(path)["experiments"][0]["lines"]["train/metric0"]
    assert len(curve["x"]) <= 500 and curve["y"] == pytest.approx([x / 7 for x in curve["x"]], rel=1e-3)


def test_a_group_larger_than_the_page_is_shown_in_part(tmp_path):
    folder = logged.run(tmp_path / "run")
    line = logged.as_jsonl(0, [episode("<" * 20_000)])
    (folder / "rollouts/step-000000.jsonl").write_text(line * 60)
    path = write_report([folder])
    [group] = page_data(path)["groups"]["run"]
    assert 10 < len(group["episodes"]) < 60 and path.stat().st_size < 10_000_000
    assert "[8,001 characters left out]" in group["episodes"][0]["messages"][0]["spans"][0][0]


def test_the_report_needs_no_torch(tmp_path):
    code = (
        "import sys; from rlmodules.report import write_report; write_report(sys.argv[1:]); "
        "assert not {'torch', 'lightning', 'transformers'} & set(sys.modules)"
    )
    folder = logged.run(tmp_path / "run", rewards(1), [[episode("a")]])
    subprocess.run([sys.executable, "-c", code, folder], check=True, cwd=Path(logged.__file__).parent.parent)


def test_folders_that_hold_only_an_evaluation_are_passed_over(tmp_path):
    logged.run(tmp_path / "trained", rewards(1, 2))
    for folder, file in ("eval-model", "eval.json"), ("eval-other", "mine-answers.jsonl.partial"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / file).write_text("[]")
    assert list(page_data(write_report(sorted(tmp_path.iterdir()), tmp_path / "all.html"))["groups"]) == ["trained"]
    assert write_report([tmp_path / "eval-model", tmp_path / "trained"]) == tmp_path / "trained/report.html"
    with pytest.raises(ConfigError, match="not a run folder"):
        write_report([tmp_path / "eval-model"])


def test_a_thinned_curve_keeps_its_first_and_last_validation(tmp_path):
    rows = [{"val/accuracy": value} for value in [0, *[0.5] * 1200, 1]]
    line = page_data(write_report([logged.run(tmp_path / "run", rows)]))["experiments"][0]["lines"]["val/accuracy"]
    assert len(line["x"]) <= 500
    assert (line["x"][0], line["x"][-1], line["y"][:2], line["y"][-2:]) == (0, 1201, [0, 0.5], [0.5, 1])
