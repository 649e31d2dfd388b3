"""Run folders as the report reads them. Any of them may be in the middle of a write."""

import csv
import json
import math
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rlmodules.errors import ConfigError, require
from rlmodules.folder import CONFIG, FINISHED, METRICS, RESULTS, ROLLOUTS, holds_run

Curve = dict[int, float]
"""A metric's value by step."""
Settings = dict[str, str]
"""A config, flat: the text of each option by its dotted name."""

SEEDS = ("seed_everything", "data.seed")
BOOKKEEPING = ("trainer.default_root_dir", "trainer.logger", "trainer.callbacks", "callbacks", "ckpt_path")
LABEL_OPTIONS, LABEL_VALUE = 3, 32


@dataclass
class LoggedRun:
    folder: Path
    name: str
    settings: Settings
    curves: dict[str, Curve]

    @property
    def finished(self) -> bool:
        return (self.folder / FINISHED).exists()

    @property
    def seed(self) -> str:
        """With the seed of the problems, if that is set apart."""
        seed, of_data = self.settings.get("seed_everything", "\N{EN DASH}"), self.settings.get("data.seed", "null")
        return seed if of_data == "null" else f"{seed}, data {of_data}"

    @property
    def steps(self) -> int:
        return max((max(curve) + 1 for name, curve in self.curves.items() if name.startswith("train/")), default=0)


@dataclass
class Experiment:
    """Runs whose configs differ only by seed."""

    label: str
    differences: Settings
    runs: list[LoggedRun]


def read_runs(folders: list[Path]) -> list[LoggedRun]:
    """A run goes by as much of its path as tells it from the others."""
    require(folders, "A report needs at least one run folder.")
    # `runs/*` also matches the folders in which a model that is no run's was evaluated.
    folders = [folder for folder in folders if holds_run(folder) or not _holds_results(folder)] or folders
    for folder in folders:
        _require_run(folder)
    paths = list(dict.fromkeys(folder.resolve() for folder in folders))
    shared = os.path.commonpath([path.parent for path in paths])
    return [LoggedRun(path, str(path.relative_to(shared)), _settings(path), _curves(path)) for path in paths]


def _holds_results(folder: Path) -> bool:
    return (folder / RESULTS).exists() or any(folder.glob("*-answers*.jsonl*"))


def _require_run(folder: Path) -> None:
    require(folder.is_dir(), f"'{folder}' is not a folder. A report is made from run folders.")
    if not holds_run(folder):
        hint = f" For the runs in it, pass {folder / '*'}." if any(folder.glob(f"*/{METRICS}")) else ""
        raise ConfigError(f"'{folder}' is not a run folder: it has no {CONFIG}, {METRICS} or {ROLLOUTS}/.{hint}")


def _settings(folder: Path) -> Settings:
    if not (path := folder / CONFIG).exists():
        return {}
    try:
        config = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ConfigError(f"'{path}' is not YAML: {error}") from error
    require(isinstance(config, dict), f"'{path}' is not the config of a run.")
    return _flat(config)


def _flat(config: dict[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value if isinstance(value, str) else json.dumps(value, default=str)
    return flat


def _curves(folder: Path) -> dict[str, Curve]:
    if not (path := folder / METRICS).exists():
        return {}
    curves: defaultdict[str, Curve] = defaultdict(dict)
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        rows = csv.reader(line for line in file if line.endswith(("\n", "\r")))
        names = next(rows, ["step"])
        require(names[:1] == ["step"], f"'{path}' is not as a run writes it: its first column must be 'step'.")
        for row in rows:
            with suppress(ValueError):
                for name, cell in zip(names[1:], row[1:], strict=False):
                    if cell and math.isfinite(value := float(cell)):
                        step = int(row[0])
                        curves[name][step] = value
    return dict(curves)


def experiments(runs: list[LoggedRun]) -> list[Experiment]:
    alike: defaultdict[tuple[tuple[str, str], ...], list[LoggedRun]] = defaultdict(list)
    for run in runs:
        settings = run.settings or {"run": run.name}
        ignored = tuple(f"{name}." for name in SEEDS + BOOKKEEPING)
        alike[tuple(sorted(item for item in settings.items() if not f"{item[0]}.".startswith(ignored)))].append(run)
    configs = [dict(config) for config in alike]
    differences = [{key: value for key, value in config.items() if _differs(key, configs)} for config in configs]
    labels = [_label(different) for different in differences]
    if len(set(labels)) < len(labels):
        labels = [f"{number}: {label}" for number, label in enumerate(labels, 1)]
    return [Experiment(*parts) for parts in zip(labels, differences, alike.values(), strict=True)]


def _differs(key: str, configs: list[Settings]) -> bool:
    """That a class has arguments which another class lacks is no news."""
    return len({config.get(key) for config in configs if key in config or ".init_args." not in key}) > 1


def _label(differences: Settings) -> str:
    parts = []
    for key in sorted(differences, key=lambda key: not key.endswith((".name", ".class_path"))):
        words, value = [word for word in key.split(".") if word != "init_args"], differences[key]
        if words[-1] == "class_path":
            words, value = words[:-1], value.rpartition(".")[2]
        value = value if len(value) <= LABEL_VALUE else "…" + value[-LABEL_VALUE:]
        name = ".".join(words if words[1:] in ([], ["name"]) else words[1:])
        parts.append(f"{name}={value}")
    return ", ".join(parts[:LABEL_OPTIONS] + ["…"] * (len(parts) > LABEL_OPTIONS)) or "base"
