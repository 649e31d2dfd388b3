"""The run folder: its name, which checkpoint a command resumes, and the config that both must agree with."""

import json
import re
import signal
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import yaml
from lightning import Callback, LightningModule, Trainer

from rlmodules import checkpoint_io, files
from rlmodules.errors import require
from rlmodules.folder import CHECKPOINTS, CONFIG, FINAL, FINISHED, LAST, holds_run
from rlmodules.seeds import derive_seed

Config = dict[str, Any]

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]

WEIGHTS = ("model.name", "model.lora", "model.quantization")
IDENTITY = (*WEIGHTS, "model.optimizer", "data.task", "data.train_size", "data.seed", "seed_everything")
"""A checkpoint's state means something else when one of these changes. Any other override takes effect on resume."""

# What a run computes does not depend on where it runs, so these stay out of its name.
_MEMORY_OPTIONS = ("tokens_per_pack", "gradient_checkpointing", "batch_size", "static_shapes", "timeout", "memory_gb")
_EVALUATION_OPTIONS = ("eval_", "questions", "output", "check")
_TRAINER_OPTIONS = ("max_steps", "max_epochs", "accumulate_grad_batches", "gradient_clip_val")

_ALGORITHMS = {
    ("BatchCentred", "PolicyGradient"): "reinforce",
    ("RawReward", "PolicyGradient"): "reinforce",
    ("LeaveOneOut", "PolicyGradient"): "rloo",
    ("GroupNormalised", "ClippedRatio"): "grpo",
    ("GroupCentred", "ClippedRatio"): "dr_grpo",
    ("GroupNormalised", "SequenceRatio"): "gspo",
    ("GroupNormalised", "ClippedWeight"): "cispo",
}


def run_name(config: Config) -> str:
    model = config["model"]
    data = {key: value for key, value in config["data"].items() if not key.startswith(_EVALUATION_OPTIONS)}
    trainer = {option: config["trainer"][option] for option in _TRAINER_OPTIONS}
    computed = [*map(_without_memory_options, (model, data)), trainer, config["seed_everything"]]
    described = json.dumps(computed, sort_keys=True)
    algorithm, schedule = _algorithm(model), _class_name(data["schedule"], "balanced")
    words = Path(model["name"]).name, data["task"]["name"], algorithm, schedule, f"seed{config['seed_everything']}"
    return re.sub(r"[^\w.]+", "-", "-".join(words)) + f"-{derive_seed(described) % 16**6:06x}"


def _algorithm(model: Config) -> str:
    """The overlay that has this advantage and loss, or else their own names."""
    parts = _class_name(model["advantage"], "GroupNormalised"), _class_name(model["loss"], "ClippedRatio")
    name = _ALGORITHMS.get(parts, "-".join(parts))
    return "dapo" if name == "grpo" and model["drop_flat_groups"] else name


def _class_name(part: Config | None, default: str) -> str:
    return part["class_path"].rpartition(".")[2] if part else default


def _without_memory_options(config: Config) -> Config:
    kept = {key: value for key, value in config.items() if key not in _MEMORY_OPTIONS}
    return kept | {key: _without_memory_options(value) for key, value in kept.items() if isinstance(value, dict)}


@dataclass
class Run:
    folder: Path
    checkpoint: Path | None = None
    is_new: bool = True

    @property
    def finished_steps(self) -> int:
        marker = self.folder / FINISHED
        return int(marker.read_text()) if marker.exists() and not self.is_new else 0


def find_run(config: Config, ckpt_path: str | None, fitting: bool) -> Run:
    """Decide where a command writes and what it loads. This only reads, so all ranks come to the same answer."""
    if root := config["trainer"]["default_root_dir"]:
        newest = free = Path(root)
    else:
        name = run_name(config)
        folders = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
        taken = list(takewhile(holds_run, folders))
        free = Path("runs", f"{name}-{len(taken) + 1}" if taken else name)
        newest = taken[-1] if taken else free

    if ckpt_path in ("last", "best"):
        checkpoint = newest / CHECKPOINTS / f"{ckpt_path}.ckpt"
        run = Run(newest, checkpoint, is_new=False)
        if ckpt_path == "last" and fitting and not checkpoint.exists():
            run = _without_checkpoint(newest, config)
        elif ckpt_path == "best" and not root:  # going back in place would drop the later steps' logs
            run = Run(free, checkpoint)
    elif ckpt_path:
        checkpoint = Path(ckpt_path)
        own = checkpoint.absolute().parent.parent
        in_place = own.resolve() == free.resolve() if root else (own / LAST).resolve() == checkpoint.resolve()
        run = Run(own, checkpoint, is_new=False) if in_place else Run(free, checkpoint)
    else:
        run = Run(free)

    if not (fitting or root):  # results go beside the weights, or else in a folder of their own
        weights = run.checkpoint.parent if run.checkpoint else Path(config["model"]["name"])
        in_a_run = weights.name in (FINAL, CHECKPOINTS) and (weights.parent / CONFIG).is_file()
        run.folder = weights.parent if in_a_run else Path("runs", f"eval-{name}")
    require(not run.folder.is_file(), f"The run folder '{run.folder}' is a file.")
    require(
        not (fitting and run.is_new and holds_run(run.folder)),
        f"'{run.folder}' already holds a run. Resume it with --ckpt_path last, "
        "or pick another trainer.default_root_dir.",
    )
    if run.checkpoint:
        _require_same(
            checkpoint_io.header(run.checkpoint).get("config", config),
            config,
            IDENTITY if fitting else WEIGHTS,
            run.checkpoint,
        )
    return run


def _without_checkpoint(folder: Path, config: Config) -> Run:
    """A run that was killed before its first checkpoint starts again in its folder."""
    if not (folder / CONFIG).exists():
        return Run(folder)
    saved = yaml.safe_load((folder / CONFIG).read_text(encoding="utf-8"))
    _require_same(saved, config, IDENTITY, folder)
    whole = sorted((folder / CHECKPOINTS).glob("step-*.ckpt"))  # written, but killed before it was linked
    if whole:
        return Run(folder, whole[-1], is_new=False)
    return Run(folder, is_new=False)


def _require_same(saved: Config, config: Config, keys: tuple[str, ...], source: Path) -> None:
    for key in keys:
        old, new = _lookup(saved, key), _lookup(config, key)
        # Only the options that the saved run knew of: a later release may have added some.
        fields = _without_memory_options(old) if isinstance(old, dict) and isinstance(new, dict) else {}
        for name, was, now in [(f"{key}.{field}", old[field], new.get(field)) for field in fields] or [(key, old, new)]:
            require(
                was == now,
                f"'{source}' is from a run with {name} {was}, not {now}. Add its config.yaml as --config, "
                "or pass its final/ folder as --model.name to build on its weights with other settings.",
            )


def _lookup(config: Any, key: str) -> Any:
    for name in key.split("."):
        config = config[name]
    return config


class RunKeeper(Callback):
    """Records a run's config and its end. It comes after the callbacks that write the run's files."""

    def __init__(self, run: Run, config: Config) -> None:
        self.run, self.config = run, config

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            path = self.run.folder / CONFIG
            require(not (self.run.is_new and path.exists()), f"Another run has just started in '{self.run.folder}'.")
            files.remove(self.run.folder / FINISHED)
            files.write_text(path, yaml.safe_dump(self.config, sort_keys=False, allow_unicode=True))
        for logger in trainer.loggers:
            logger.log_hyperparams(self.config)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Lightning's handlers can hang ranks. These end the process, unless a later callback sets its own."""
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    on_sanity_check_start = on_train_start

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            files.write_text(self.run.folder / FINISHED, str(trainer.global_step))

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["config"] = self.config
