"""The names of a run folder's files."""

from pathlib import Path

CONFIG, METRICS, ROLLOUTS, CHECKPOINTS, FINAL = "config.yaml", "metrics.csv", "rollouts", "checkpoints", "final"
REPORT, RESULTS, EVALUATIONS = "report.html", "eval.json", "eval"
LAST, BEST = Path(CHECKPOINTS, "last.ckpt"), Path(CHECKPOINTS, "best.ckpt")
LOCK = ".lock"
WORKDIR = ".workdir"  # names the folder that the run's relative paths start in
FINISHED = ".finished"  # holds the number of steps, once all of a run's files are written


def holds_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in (CONFIG, METRICS, ROLLOUTS, CHECKPOINTS, FINAL))
