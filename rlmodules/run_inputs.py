"""A run's config names its base model and its data by path. These checks notice when a path leads to other content."""

from hashlib import file_digest
from pathlib import Path
from typing import Any

import yaml

from rlmodules import checkpoint_io
from rlmodules.errors import require
from rlmodules.folder import CONFIG, WORKDIR
from rlmodules.policy.loading import fingerprint
from rlmodules.run_names import Config
from rlmodules.runs import Run


def require_same_inputs(run: Run, config: Config, fitting: bool) -> None:
    if run.checkpoint:
        _require_same_start(run.checkpoint, config["model"], fitting)
    _require_same_data(run.checkpoint.parent.parent if run.checkpoint else run.folder, config)


def _require_same_start(checkpoint: Path, model: Config, fitting: bool) -> None:
    """A frozen base and the reference are loaded again, from a folder that another run may have written to since."""
    needed = model["lora"] or model["quantization"] or (fitting and model["kl_coef"])
    if needed and (saved := checkpoint_io.header(checkpoint).get("fingerprint")):
        require(
            saved == fingerprint(model["name"]),
            f"'{checkpoint}' is from a run that started from other weights than '{model['name']}' now holds, and "
            "needs them as its base or its reference. Restore them.",
        )


def _require_same_data(folder: Path, config: Config) -> None:
    """From another working folder, a run's relative paths may name other files than it was trained on."""
    if (folder / WORKDIR).is_file() and (folder / CONFIG).is_file():
        workdir = Path((folder / WORKDIR).read_text(encoding="utf-8"))
        saved = yaml.safe_load((folder / CONFIG).read_bytes())
        for path in _paths(saved["data"]["task"]) & _paths(config["data"]["task"]):
            there = workdir / path
            require(
                not (there.exists() and path.exists()) or there.samefile(path) or _digests(there) == _digests(path),
                f"The run '{folder}' was trained on '{there}', but from here '{path}' is other data. "
                f"Run the command in '{workdir}', or delete the run's {WORKDIR} to use this data.",
            )


def _paths(options: Any) -> set[Path]:
    """Of a task, its levels and the tasks that it mixes."""
    if isinstance(options, dict):
        own = {Path(options[key]) for key in ("path", "test_path") if isinstance(options.get(key), str)}
        return own | _paths(list(options.values()))
    return {*_paths(inner) for inner in options} if isinstance(options, list) else set()


def _digests(root: Path) -> dict[Path, bytes]:
    """Of a file, or of the files in a folder."""
    digests = {}
    for path in filter(Path.is_file, [root, *root.rglob("*")]):
        with path.open("rb") as file:
            digests[path.relative_to(root)] = file_digest(file, "sha256").digest()
    return digests
