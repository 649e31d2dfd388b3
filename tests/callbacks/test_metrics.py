import csv
from types import SimpleNamespace

from callbacks import MetricsFile
from rlmodules import files


def test_the_file_is_whole_after_every_event_and_is_rewritten_only_when_it_must_be(tmp_path, monkeypatch):
    rewrites, atomic, path = [], files.atomic, tmp_path / "metrics.csv"
    trainer = SimpleNamespace(default_root_dir=tmp_path, global_step=0, sanity_checking=False)
    monkeypatch.setattr(files, "atomic", lambda path: rewrites.append(trainer.global_step) or atomic(path))
    callback, expected = MetricsFile(), {}

    def check(step, metrics):
        expected.setdefault(step, {"step": step}).update(metrics)
        with path.open(encoding="utf-8") as file:
            rows = [{name: float(cell) for name, cell in row.items() if cell} for row in csv.DictReader(file)]
        assert rows == list(expected.values())

    callback.on_train_start(trainer, None)
    for step in range(12):
        trainer.global_step, metrics = step + 1, {"train/réward": step / 7}
        callback.on_train_batch_end(trainer, None, {"metrics": metrics}, None, step)
        check(step, metrics)
        for accuracy in (1 / 3, 0.5) if step % 3 == 2 else ():
            callback.on_validation_end(trainer, SimpleNamespace(evaluation={"val/accuracy": accuracy}))
            check(step + 1, {"val/accuracy": accuracy})
        if step == 8:  # as an editor might save it
            path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n"))
    assert rewrites == [0, 1, 3, 10]
