"""Runs the command line as a user would, and reads the run folder."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import ClassVar
from unittest.mock import patch

import torch

from rlmodules import checkpoint_io
from rlmodules.cli import CLI

ROOT = Path(__file__).parent.parent
MAIN = ROOT / "main.py"
PLUGIN = str(ROOT / "tests" / "scripted.py")
RATE = 0.25

ROOM = "--model.sampling.max_new_tokens 12"
"""For a real task's answers, a thinking budget, or some replies to end before others."""
SGD = f"{ROOM} --model.optimizer torch.optim.SGD --model.learning_rate {RATE} --trainer.gradient_clip_val null"
"""A step then changes the weights by exactly `RATE` times the gradient."""
QUICK = "--trainer.limit_val_batches 0"
KEEP_ALL = "--callbacks.checkpoints.every_n_steps 1 --callbacks.checkpoints.keep_last null"


def algorithm(name):
    return f"--config {ROOT}/configs/algorithm/{name}.yaml"


def words(flags):
    """A string of `flags` is split at spaces; a list is taken as it is."""
    return [word for part in flags for word in (part.split() if isinstance(part, str) else part)]


def arguments(model, folder, flags, command="fit"):
    config = {
        "model": {"name": model, "group_size": 4, "thinking": None, "sampling": {"max_new_tokens": 6}},
        "data": {"task": {"name": "scripted"}, "prompts_per_step": 3, "eval_size": 3},
        "callbacks": {"report": None},
        "trainer": {
            "max_steps": 2,
            "precision": "32-true",
            "accelerator": "cpu",
            "default_root_dir": folder and str(folder),
        },
    }
    return [command, "--plugins", PLUGIN, "--config", json.dumps(config), *words(flags)]


class Reusing(CLI):
    """Builds each command's parser and its defaults once, since they are a quarter of a tiny run."""

    parsers: ClassVar = {}

    def setup_parser(self, *args):
        (command,) = self.subcommands()
        if command not in self.parsers:
            before = set(vars(self))
            super().setup_parser(*args)
            parser, defaults = self._parser(command), self._parser(command).get_defaults()
            parser.get_defaults = lambda **options: defaults.clone()
            self.parsers[command] = {name: value for name, value in vars(self).items() if name not in before}
        vars(self).update(self.parsers[command])


def in_process(args):
    with patch.object(sys, "argv", ["main.py", *args]):
        return Reusing()


def start(args, launcher=(), **options):
    """A fresh interpreter, for tests of the start itself and of Lightning's launcher. `forks` is quicker."""
    env = os.environ | options.pop("env", {})
    command = [sys.executable, *launcher, MAIN, *args]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env, **options)


def finish(process, code=0):
    """The output. Its pipe closes only when every rank has ended. `code` None is any failure."""
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode != 0 if code is None else process.returncode == code, output
    return output


class Folder:
    def __init__(self, path, cli=None):
        self.path, self.cli = Path(path), cli

    def rollouts(self, step=None):
        lines = [line for file in sorted(self.path.glob("rollouts/*.jsonl")) for line in file.read_text().splitlines()]
        return [record for record in map(json.loads, lines) if step in (None, record["step"])]

    def rows(self):
        with (self.path / "metrics.csv").open() as file:
            return [{name: float(cell) for name, cell in row.items() if cell} for row in csv.DictReader(file)]

    def untimed_rows(self):
        return [{name: value for name, value in row.items() if not name.startswith("time/")} for row in self.rows()]

    def column(self, name):
        return [row[name] for row in self.rows() if name in row]

    def checkpoints(self):
        return sorted(path.name for path in (self.path / "checkpoints").iterdir())

    def weights(self, step=None):
        name = "last.ckpt" if step is None else f"step-{step:06d}.ckpt"
        return checkpoint_io.load(self.path / "checkpoints" / name)["state_dict"]

    def gradient(self, step):
        """Of a run with SGD and KEEP_ALL, from step 1 on."""
        before, after = self.weights(step), self.weights(step + 1)
        return {name: (before[name] - after[name]) / RATE for name in before}


def assert_close(actual, expected, atol=1e-5):
    assert max(tensor.abs().max() for tensor in expected.values()) > 100 * atol, "too small to tell anything"
    torch.testing.assert_close(actual, expected, atol=atol, rtol=0)
