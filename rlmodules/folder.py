"""The names of a run folder's files."""

from pathlib import Path

CONFIG, METRICS, ROLLOUTS, CHECKPOINTS, FINAL = "config.yaml", "metrics.csv", "rollouts", "checkpoints", "final"
REPORT, RESULTS, EVALUATIONS = "report.html", "eval.json", "eval"
LAST = Path(CHECKPOINTS, "last.ckpt")
LOCK = ".lock"
WORKDIR = ".workdir"  # holds the way from the run to the folder that its relative paths start in
FINISHED = ".finished"  # holds the number of steps, once all of a run's files are written


def holds_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in (CONFIG, METRICS, ROLLOUTS, CHECKPOINTS, FINAL))
