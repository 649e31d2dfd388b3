"""Real wandb, offline."""

import json
import os
import struct

import pytest
import wandb
import yaml
from wandb.proto.wandb_internal_pb2 import Record

from rlmodules.errors import ConfigError
from tests import runs
from tests.test_runs import crashes

WANDB = ["--config", str(runs.ROOT / "configs/logger/wandb.yaml")]
BLOCK, HEADER = 32768, 7


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Where wandb finds no account, and keeps its own files."""
    for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_", "NETRC"))]:
        monkeypatch.delenv(name)
    (home := tmp_path / "home").mkdir()
    for name, value in {"HOME": str(home), "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(name, value)
    yield home
    wandb.teardown()


class Session:
    """What one process logged, read from its LevelDB-style log."""

    def __init__(self, path):
        data, place, payloads = path.read_bytes(), HEADER, []
        while place + HEADER <= len(data):
            _, size, kind = struct.unpack_from("<IHB", data, place)
            payloads += [b""] * (kind in (1, 2))  # a whole record, or its first part
            payloads[-1] += data[place + HEADER : (place := place + HEADER + size)]
            place += -place % BLOCK if -place % BLOCK < HEADER else 0
        self.folder, self.records = path.parent, [Record.FromString(payload) for payload in payloads]
        self.run, self.exit_code = self.of("run")[0], self.of("exit")[0].exit_code
        self.history = [self.values(row.item) for row in self.of("history")]
        self.config = self.values(item for update in self.of("config") for item in update.update)

    def of(self, kind):
        return [getattr(record, kind) for record in self.records if record.HasField(kind)]

    @staticmethod
    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    def steps(self, name):
        return [row["step"] for row in self.history if name in row]


def sessions(folder):
    paths = folder.glob("wandb/offline-run-*/*.wandb")  # two may be named after the same second
    return [Session(path) for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns)]


@pytest.mark.parametrize("ranks", [1, 2])
def test_wandb_gets_the_config_the_rows_of_the_metrics_file_and_a_table(fit, home, tmp_path, monkeypatch, ranks):
    monkeypatch.chdir(home)
    run = fit(WANDB, "--data.task.options.turns 2", ranks=ranks)
    [session] = sessions(run.path)
    assert (session.run.project, session.run.display_name, session.exit_code) == ("rlmodules", run.path.name, 0)
    assert session.config.items() >= yaml.safe_load((run.path / "config.yaml").read_text()).items()
    assert [metric.step_metric for metric in session.of("metric")] == ["step"]
    for row in run.rows():
        sent = {
            name: value for logged in session.history if logged["step"] == row["step"] for name, value in logged.items()
        }
        assert {name: sent[name] for name in row} == pytest.approx(row)

    [path] = session.folder.glob("files/media/table/rollouts*.json")
    table = json.loads(path.read_text())
    for cells, record in zip(table["data"], run.rollouts(0), strict=True):
        row = dict(zip(table["columns"], cells, strict=True))
        assert row.pop("turns").count("\n[turn ") == 2
        assert row.items() <= record.items()
    assert not (home / "wandb").exists() and not list(home.glob("**/staging/*")), "files stay in the run folder"


def test_resuming_continues_the_run_and_a_new_run_in_the_same_place_does_not(fit, tmp_path):
    folder, flags = tmp_path / "run", [WANDB, runs.KEEP_ALL, "--ckpt_path last"]
    crash = ["--trainer.callbacks+", "{class_path: scripted.Break, init_args: {step: 1}}"]
    with crashes():
        fit(*flags, crash, folder=folder)
    fit(WANDB, *flags, folder=folder)  # twice, as when the saved config is passed too
    killed, resumed = sessions(folder)
    assert (killed.run.run_id, killed.exit_code) == (resumed.run.run_id, 1)
    assert (killed.steps("train/reward"), resumed.steps("train/reward")) == ([0], [1])

    for path in list(folder.iterdir()):
        if path.name != "wandb":
            path.rename(tmp_path / path.name)
    fit(WANDB, "--trainer.callbacks.table_groups 0", folder=folder)
    new = sessions(folder)[-1]
    assert new.run.run_id != resumed.run.run_id and not list(new.folder.glob("files/media"))


def test_a_key_among_the_options_is_refused_without_being_shown_or_saved(fit, tmp_path):
    with pytest.raises(ConfigError, match="WANDB_API_KEY") as refusal:
        fit(WANDB, ["--trainer.callbacks.options", "{settings: {api_key: hush}}"], folder=tmp_path / "run")
    assert "hush" not in str(refusal.value) and not (tmp_path / "run").exists()


def test_no_login_is_an_error_before_the_model_is_looked_for(fit, tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    with pytest.raises(ConfigError, match=r"not logged in\. Run `wandb login`.*WANDB_MODE=offline"):
        fit(WANDB, model=str(tmp_path / "no-model"), folder=tmp_path / "run")
    assert not (tmp_path / "run").exists() and "WANDB_DATA_DIR" not in os.environ


def test_a_command_with_no_run_folder_needs_no_login(fit, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    assert not fit(WANDB, "--trainer.fast_dev_run true").path.exists()
