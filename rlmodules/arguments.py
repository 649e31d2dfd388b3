"""What happens to a command's arguments before they are parsed: configs by name, `--run` and `--plugins`."""

import argparse
import json
import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import yaml

from rlmodules.errors import ConfigError, require
from rlmodules.folder import BEST, CHECKPOINTS, CONFIG, FINAL, FINISHED, LAST, METRICS
from rlmodules.registry import import_plugin
from rlmodules.shipped import find_config

# A run may be evaluated on another machine than it was trained on, and is not logged to again.
_NOT_FROM_A_RUN = {
    "accelerator": "auto",
    "strategy": "auto",
    "devices": 1,
    "num_nodes": 1,
    "logger": False,
    "callbacks": None,
    "limit_val_batches": None,
}


def expand(args: Sequence[str]) -> list[str]:
    """Replace the names of configs by their paths, and put the config and the weights of `--run` first."""
    words = [*(word.split("=", 1) if word.startswith("--config=") else [word]) for word in args]
    words = [find_config(word) if flag in ("--config", "-c") else word for flag, word in pairwise(["", *words])]
    known = _early(words)
    if words[0] in ("fit", "check"):
        return _located(words, known.ckpt_path, training=True) if known.ckpt_path else words
    if known.run:
        return [words[0], *_of_run(Path(known.run), known), *words[1:]]
    for folder in (Path(config).parent for config in known.config if config.endswith(CONFIG)):
        trained = (folder / FINISHED).exists() or (folder / LAST).exists()
        require(
            not trained or known.ckpt_path or known.model,
            f"That config alone would score the untrained model. Pass --run {folder} instead, or add --model.name.",
        )
    return _located(words, known.ckpt_path, training=False)


def _located(words: list[str], ckpt_path: str | None, training: bool) -> list[str]:
    """`last` and `best` are those of the run whose config is given. The folder saved in it may be another run's by now.

    Training from any checkpoint but the last gets no folder from the config, since that would roll the run back.
    """
    expanded, ending = [], []
    for flag, word in pairwise(["", *words]):
        expanded.append(word)
        if flag in ("--config", "-c") and os.path.basename(word) == CONFIG:
            folder = Path(word).parent
            if (folder / METRICS).exists() or any((folder / CHECKPOINTS).glob("step-*.ckpt")):
                in_place = ckpt_path == "last" or (ckpt_path == "best" and not training)
                expanded += ["--trainer.default_root_dir", str(folder) if in_place else "null"]
                if ckpt_path == "best" and training:
                    ending = ["--ckpt_path", str(folder / BEST)]
    return expanded + ending


def _early(args: Sequence[str]) -> argparse.Namespace:
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--plugins", nargs="+", action="extend", default=[])
    early.add_argument("--config", "-c", action="append", default=[])
    early.add_argument("--run")
    early.add_argument("--ckpt_path")
    early.add_argument("--model.name", dest="model")
    return early.parse_known_args(args)[0]


def _of_run(run: Path, known: argparse.Namespace) -> list[str]:
    require((run / CONFIG).is_file(), f"--run '{run}' is not a run folder: it has no {CONFIG}.")
    settings: dict[str, object] = {"trainer": _NOT_FROM_A_RUN | {"default_root_dir": str(run)}}
    # A run that went on without exporting still has the `final/` of its earlier end.
    exports = yaml.safe_load((run / CONFIG).read_bytes()).get("callbacks", {}).get("export")
    if not known.ckpt_path and exports and (run / FINISHED).exists() and (run / FINAL).is_dir():
        settings["model"] = {"name": str(run / FINAL)}
    elif not known.ckpt_path:
        require((run / LAST).exists(), f"The run '{run}' has no trained weights: neither {FINAL}/ nor a checkpoint.")
        settings["ckpt_path"] = "last"
    return ["--config", str(run / CONFIG), "--config", json.dumps(settings)]


def import_plugins(args: Sequence[str]) -> list[str]:
    """Import the files that `--plugins` and the configs name, so that any class path can point into them."""
    known = _early(args)
    plugins: list[str] = []
    for file in filter(os.path.isfile, known.config):
        try:
            config = yaml.safe_load(Path(file).read_bytes())
        except yaml.YAMLError as error:
            raise ConfigError(f"Config '{file}' is not valid YAML: {error}") from error
        named = config.get("plugins") or [] if isinstance(config, dict) else []
        plugins += map(str, named if isinstance(named, list) else [named])
    flagged = {Path(plugin).name: plugin for plugin in known.plugins}  # the flag says where a config's file now is
    plugins = list(dict.fromkeys([flagged.get(Path(plugin).name, plugin) for plugin in plugins] + known.plugins))
    for plugin in plugins:
        same = import_plugin(plugin).__name__ == Path(plugin).stem
        require(same, f"Plugin '{plugin}' has the name of another module. Rename the file.")
    return plugins
