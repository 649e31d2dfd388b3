"""The command line: LightningCLI with `base.yaml` inheritance, named callbacks and a run folder."""

import logging
import re
import signal
import sys
import warnings
from typing import Any

import transformers
import yaml
from lightning import Callback, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities import rank_zero_info
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from rlmodules.arguments import expand, import_plugins
from rlmodules.collector import FreezeAfterFirstStep
from rlmodules.data import ProblemData
from rlmodules.errors import ConfigError, require
from rlmodules.module import ReinforcementModule
from rlmodules.parser import Parser, causes
from rlmodules.run_inputs import require_same_inputs
from rlmodules.run_keeper import RunKeeper
from rlmodules.runs import find_run
from rlmodules.shipped import CONFIGS
from rlmodules.tasks.check import show_check
from rlmodules.termination import Termination
from rlmodules.trainer import trainer_arguments

BASE_CONFIG = CONFIGS / "base.yaml"

CALLBACKS = {
    "metrics": "Writes metrics.csv.",
    "rollouts": "Writes rollouts/.",
    "report": "Writes report.html.",
    "checkpoints": "Writes checkpoints/.",
    "export": "Writes final/.",
    "hub": "Uploads final/ to the Hugging Face Hub.",
    "progress": "Shows the run's progress.",
    "summary": "Prints accuracy before and after, and where the files are.",
    "results": "Shows and writes the results of validate, test and predict.",
}
TRAINING = tuple(name for name in CALLBACKS if name != "results")
DISPLAYS = ("progress", "summary")
EVALUATING = ("progress", "results")


class CLI(LightningCLI):
    def __init__(self, *process_callbacks: Callback) -> None:
        """`process_callbacks` act on the whole process, so only an entry point gives any."""
        self.process_callbacks = process_callbacks
        require(BASE_CONFIG.is_file(), f"{BASE_CONFIG} is missing.")  # jsonargparse would go on without it
        self.arguments = expand(sys.argv[1:])
        self.plugins = import_plugins(self.arguments)
        super().__init__(
            ReinforcementModule,
            ProblemData,
            parser_class=Parser,
            parser_kwargs={command: {"default_config_files": [BASE_CONFIG]} for command in self.subcommands()},
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        """Only the one that is asked for, since each takes a while to build."""
        skipped = {
            name: options | {"verbose", "return_predictions"} for name, options in LightningCLI.subcommands().items()
        }
        return {name: options for name, options in skipped.items() if name in sys.argv[1:2]} or {"fit": skipped["fit"]}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for name, does in CALLBACKS.items():
            parser.add_argument(f"--callbacks.{name}", type=Callback | None, help=f"{does} Null removes it.")
        parser.add_argument("--plugins", type=str, nargs="+", default=[], help="Python files to import first.")
        if "fit" not in self.subcommands():
            parser.add_argument("--run", type=str, help="A run folder, whose config and trained weights are used.")
        parser.link_arguments("trainer.accumulate_grad_batches", "data.accumulate_grad_batches")
        parser.link_arguments("trainer.gradient_clip_val", "model.gradient_clip_val")
        parser.link_arguments("trainer.gradient_clip_algorithm", "model.gradient_clip_algorithm")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        try:
            self.config = parser.parse_args(self.arguments)
        except (ImportError, AttributeError) as error:
            raise ConfigError(f"A class path in the config cannot be imported: {error}") from error
        self.config[self.config.subcommand].plugins = self.plugins

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:  # a constructor refused its arguments
            raise ConfigError(causes(str(error))) from error

    def _parse_ckpt_path(self) -> None:
        """Our checkpoints hold no hyperparameters that could override the command line."""

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        dump = self._parser(self.subcommand).dump(self.config[self.subcommand], skip_unset=False, skip_validation=True)
        self.settings = config = yaml.safe_load(dump)
        command = self.config_init[self.subcommand]
        flags, fitting = dict(vars(command.trainer)), self.subcommand == "fit"
        writes = fitting and not flags["fast_dev_run"]
        # The config names the verifier and the prompt that were picked up, so a missing file is noticed.
        task = config["data"]["task"]
        for options, part in zip(task["mix"] or [task], command.data.task.parts.values(), strict=True):
            options |= part.found
        self.run = find_run(config, command.ckpt_path, writes) if writes or command.ckpt_path or not fitting else None
        names = TRAINING if writes else DISPLAYS if fitting else EVALUATING
        arguments = trainer_arguments(flags, [command.callbacks[name] for name in names if command.callbacks[name]])
        arguments["callbacks"] += self.process_callbacks
        if self.run:
            arguments["default_root_dir"] = self.run.folder
            command.ckpt_path = self.run.checkpoint
        if self.run and not fitting:
            arguments["callbacks"].insert(0, Termination())
            require_same_inputs(self.run, config, fitting=False)
        if self.run and writes:
            config["trainer"]["precision"], config["ckpt_path"] = arguments["precision"], None
            arguments["callbacks"].append(RunKeeper(self.run, config))
        return Trainer(**arguments | kwargs)

    def fit(self, **kwargs: Any) -> None:
        run = self.run
        if run and run.finished_steps and self.config.fit.ckpt_path == "last":
            if run.finished_steps >= self.datamodule.planned_steps(self.trainer):
                rank_zero_info(f"Nothing to do: {run.folder} has finished its {run.finished_steps} steps.")
                return
            require(run.checkpoint, f"'{run.folder}' holds a finished run with no checkpoint to go on from.")
        if run:
            require_same_inputs(run, self.settings, fitting=True)
        self.trainer.fit(**kwargs)

    def validate(self, **kwargs: Any) -> None:
        self.trainer.validate(**kwargs, verbose=not self.config.validate.callbacks.results)

    def test(self, **kwargs: Any) -> None:
        self.trainer.test(**kwargs, verbose=not self.config.test.callbacks.results)

    def predict(self, **kwargs: Any) -> None:
        self.trainer.predict(**kwargs, return_predictions=False)


class Check(CLI):
    """Takes the flags of `fit`, and builds no Trainer."""

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.arguments[0] = "fit"
        super().parse_arguments(parser, args)

    def instantiate_trainer(self, **kwargs: Any) -> Any:
        return None

    def _run_subcommand(self, subcommand: str) -> None:
        show_check(self.datamodule.task)


def run() -> CLI:
    transformers.logging.disable_progress_bar()
    logging.getLogger("lightning.pytorch.utilities.rank_zero").addFilter(
        lambda record: not re.search("Tip:|TPU available|stepping batches", record.getMessage())
    )
    warnings.filterwarnings("ignore", message=".*(LeafSpec|`DataLoader`|ended before the epoch ended|`_Batches`).*")
    warnings.filterwarnings("ignore", message=".*sync_dist=True.*")  # our metrics already cover all ranks
    try:
        return Check() if sys.argv[1] == "check" else CLI(FreezeAfterFirstStep())
    except MisconfigurationException as error:
        raise ConfigError(str(error)) from error
    except SIGTERMException:  # Lightning would exit with 0
        sys.exit(128 + signal.SIGTERM)
