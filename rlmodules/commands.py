"""The entry point. Commands that need no model answer without importing torch."""

import argparse
import atexit
import gc
import inspect
import io
import os
import sys
import time
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from rlmodules.arguments import import_plugins
from rlmodules.errors import ConfigError, RunError
from rlmodules.shipped import CONFIGS
lazy from rlmodules.curriculum import Schedule
lazy from rlmodules.envs import ENVIRONMENTS
lazy from rlmodules.registry import FolderRegistry, subclasses
lazy from rlmodules.report import write_report
lazy from rlmodules.rewards.terms import REWARDS, VERDICT_TERMS
lazy from rlmodules.rewards.verifiers import VERIFIERS
lazy from rlmodules.tasks import TASKS
lazy from rlmodules.tasks.games import GAMES, REWARD_MODELS
lazy from rlmodules.tasks.prompts import PROMPTS

WITH_A_CONFIG = {
    "fit": "Train.",
    "validate": "Score a model on the validation problems.",
    "test": "Score a model on the test problems, held-out levels too.",
    "predict": "Answer the questions of a file.",
    "check": "Show a task's prompt and test its verifier, without a model.",
}
RANK_SECONDS = 10  # for which another rank holds its error back
KINDS = "tasks", "verifiers", "prompts", "environments", "games", "rewards", "schedules", "configs"


def main() -> None:
    if Path.cwd() != CONFIGS.parent.resolve():  # the user's modules can be imported, and none of them hides ours
        sys.path[:] = [*(entry for entry in sys.path if Path(entry).resolve() != Path.cwd()), os.getcwd()]
    parent = os.getppid()
    try:
        if sys.argv[1:2] and sys.argv[1] in WITH_A_CONFIG:
            finished: list[Any] = []
            atexit.register(_mute_extensions)
            atexit.register(_skip_shutdown, finished)  # before the imports, so that it runs after their handlers
            gc.disable()  # the imports make millions of objects that all stay, so collecting takes a second for nothing
            from rlmodules import cli

            gc.freeze()
            gc.enable()
            finished.append(cli.run().trainer)
        else:
            options = vars(_parser().parse_args(sys.argv[1:] or ["--help"]))
            options.pop("function")(**options)
    except (ConfigError, RunError) as error:
        if not _said_by_first_rank(parent):
            print(f"Error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, RunError) else 2)


def _mute_extensions() -> None:
    """Triton would list its frozen objects as leaks, and freeing them takes 3 s. Python's own errors still show."""
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _skip_shutdown(finished: list[Any]) -> None:
    """A thread of gloo may still want the GIL, and aborts a finished rank if the interpreter is shutting down.

    The first rank shuts down as usual: it has files to write after the last collective, and may hold some open.
    """
    if any(trainer and not trainer.is_global_zero for trainer in finished):
        gc.unfreeze()
        # The standard streams, and what a user's callback left open. A compressor writes its end to a buffer.
        files = [file for file in gc.get_objects() if issubclass(type(file), (io.TextIOWrapper, io.BufferedIOBase))]
        buffers = io.BufferedWriter, io.BufferedRandom
        for action, file in product(("flush", "close"), sorted(files, key=lambda file: isinstance(file, buffers))):
            with suppress(Exception):  # it is closed, or was never whole
                if file.writable():
                    getattr(file, action)()
        os._exit(0)


def _said_by_first_rank(parent: int) -> bool:
    """Most errors strike all ranks. The first, which started the others, then says why and ends."""
    deadline = time.monotonic() + (RANK_SECONDS if os.environ.get("LOCAL_RANK", "0") != "0" else 0)
    while time.monotonic() < deadline:
        if os.getppid() != parent:
            return True
        time.sleep(0.05)
    return False


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Reinforcement learning for reasoning language models.", epilog="COMMAND --help lists its options."
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, does in WITH_A_CONFIG.items():
        commands.add_parser(name, help=does)
    lister = commands.add_parser("list", help="Show the names that a config can use.")
    lister.add_argument("kind", choices=KINDS)
    lister.add_argument("--plugins", nargs="+", default=[], help="Python files to import first.")
    lister.set_defaults(function=show_list)
    reporter = commands.add_parser("report", help="Write one HTML page for one or several runs.")
    reporter.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    reporter.add_argument("--output", type=Path, help="The default is report.html, in the run's folder if it is one.")
    reporter.set_defaults(function=report)
    return parser


def report(runs: list[Path], output: Path | None) -> None:
    print(f"Wrote {write_report(runs, output)}")


def show_list(kind: str, plugins: list[str]) -> None:
    import_plugins(["--plugins", *plugins] if plugins else [])
    entries = _entries(kind)
    width = max(map(len, entries), default=0)
    for name in sorted(entries):
        text = entries[name] if isinstance(entries[name], str) else inspect.cleandoc(entries[name].__doc__ or "")
        print(f"{name:<{width}}  {next(iter(text.splitlines()), '')}".rstrip())


def _entries(kind: str) -> dict[str, Any]:
    """By name: a description, or something with a docstring."""
    if kind == "schedules":
        return {schedule.__name__: schedule for schedule in subclasses(Schedule)}
    if kind == "configs":
        heads = {path: path.read_text(encoding="utf-8").partition("\n")[0] for path in CONFIGS.rglob("*.yaml")}
        return {str(p.relative_to(CONFIGS).with_suffix("")): head.partition("# ")[2] for p, head in heads.items()}
    registries: dict[str, list[Any]] = {
        "tasks": [TASKS],
        "verifiers": [VERIFIERS],
        "prompts": [PROMPTS],
        "environments": [ENVIRONMENTS],
        "games": [GAMES],
        "rewards": [REWARDS, REWARD_MODELS],
    }
    entries: dict[str, Any] = dict(VERDICT_TERMS) if kind == "rewards" else {}
    for registry in registries[kind]:
        files = registry.files() if isinstance(registry, FolderRegistry) else {}
        entries |= {name: files.get(name) or registry[name] for name in registry.names()}
    return entries
