"""The run folder: where it is, which checkpoint a command resumes, and the config that both must agree with."""

from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import yaml

from rlmodules import checkpoint_io
from rlmodules.errors import require
from rlmodules.folder import BEST, CHECKPOINTS, CONFIG, FINAL, FINISHED, LAST, holds_run
from rlmodules.run_names import Config, run_name, without_memory_options

WEIGHTS = ("model.name", "model.lora", "model.quantization")
IDENTITY = (*WEIGHTS, "model.optimizer", "data.task", "data.train_size", "data.seed", "seed_everything")
"""A checkpoint's state means something else when one of these changes. Any other override takes effect on resume."""
STATEFUL_OPTIONS = ("amsgrad", "centered")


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
        is_last = (own / LAST).resolve() == checkpoint.resolve() and checkpoint.name != BEST.name
        in_place = own.resolve() == free.resolve() if root else is_last
        run = Run(own, checkpoint, is_new=False) if in_place else Run(free, checkpoint)
    else:
        run = Run(free)

    if not (fitting or root):  # results go beside the weights, or else in a folder of their own
        weights = run.checkpoint.parent if run.checkpoint else Path(config["model"]["name"])
        owners = (folder.parent for folder in (weights, weights.parent) if folder.name in (FINAL, CHECKPOINTS))
        run.folder = next((owner for owner in owners if (owner / CONFIG).is_file()), Path("runs", f"eval-{name}"))
    require(not run.folder.is_file(), f"The run folder '{run.folder}' is a file.")
    require(
        not (fitting and run.is_new and holds_run(run.folder)),
        f"'{run.folder}' already holds a run. Resume it with --ckpt_path last, "
        "or pick another trainer.default_root_dir.",
    )
    if run.checkpoint:
        saved = checkpoint_io.header(run.checkpoint).get("config", config)
        _require_same(saved, config, IDENTITY if fitting else WEIGHTS, run.checkpoint)
        was, now = (each["model"].get("optimizer_options") or {} for each in (saved, config))
        for name in STATEFUL_OPTIONS if fitting else ():
            require(
                was.get(name) or not now.get(name),
                f"'{run.checkpoint}' has no optimiser state for model.optimizer_options.{name}. Leave that out.",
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
        fields = without_memory_options(old) if isinstance(old, dict) and isinstance(new, dict) else {}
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
