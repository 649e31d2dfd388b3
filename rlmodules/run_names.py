"""The name of a run's folder, which is the same whenever the run computes the same."""

import json
import pkgutil
import re
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from rlmodules.data import ProblemData
from rlmodules.module import ReinforcementModule
from rlmodules.policy import LoRA, Sampling, Thinking
from rlmodules.registry import defaults_of
from rlmodules.seeds import derive_seed
from rlmodules.tasks import Task

Config = dict[str, Any]

# What a run computes does not depend on where it runs, so these stay out of its name.
_MEMORY_OPTIONS = ("tokens_per_pack", "gradient_checkpointing", "batch_size", "static_shapes", "timeout", "memory_gb")
_EVALUATION_OPTIONS = ("eval_", "questions", "output", "check")
_TRAINER_OPTIONS = (
    "max_steps",
    "max_epochs",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "gradient_clip_algorithm",
)
_GROUPS: dict[str, type] = {"sampling": Sampling, "thinking": Thinking, "lora": LoRA, "task": Task}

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
    chosen = _without_defaults(model, ReinforcementModule), _without_defaults(data, ProblemData)
    computed = [*map(without_memory_options, chosen), trainer, config["seed_everything"]]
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


def _without_defaults(options: Config, owner: type) -> Config:
    """So that a run keeps its name when a constructor gains an option."""
    defaults = defaults_of(owner)
    if is_dataclass(owner):
        defaults |= {f.name: f.default_factory() for f in fields(owner) if callable(f.default_factory)}
    kept = {name: value for name, value in options.items() if name not in defaults or value != defaults[name]}
    for name, value in kept.items():
        if isinstance(value, dict) and "class_path" in value:
            arguments = _without_defaults(value.get("init_args", {}), pkgutil.resolve_name(value["class_path"]))
            kept[name] = value | {"init_args": arguments}
        elif isinstance(value, dict) and name in _GROUPS:
            kept[name] = _without_defaults(value, _GROUPS[name])
    return kept


def without_memory_options(config: Config) -> Config:
    kept = {key: value for key, value in config.items() if key not in _MEMORY_OPTIONS}
    return kept | {key: without_memory_options(value) for key, value in kept.items() if isinstance(value, dict)}
