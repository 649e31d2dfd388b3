"""The configs that come with the package, found from any folder."""

import os
from pathlib import Path

from rlmodules.errors import ConfigError, unknown

CONFIGS = Path(__file__).parent.parent / "configs"


def find_data(path: str) -> str:
    """A file that a shipped config names, such as configs/coding.jsonl. The user's own comes first."""
    ours = CONFIGS.parent / path
    return str(ours) if path.startswith("configs/") and ours.is_file() and not os.path.exists(path) else path


def find_config(name: str) -> str:
    """A file, inline YAML, or a name such as `countdown`, `dapo` or `algorithm/dapo`: the user's own, or else ours."""
    if (os.path.exists(name) and not os.path.isdir(name)) or ": " in name or name.startswith(("{", "-")):
        return name
    named: dict[str, Path] = {}
    for folder in CONFIGS, Path("configs"):
        for path in sorted([*folder.glob("*/*.yaml")]) + sorted(folder.glob("*.yaml")):
            named[path.stem] = named[path.relative_to(folder).as_posix().removesuffix(".yaml")] = path
    wanted = name.removeprefix("configs/").removesuffix(".yaml")
    if wanted not in named:
        raise ConfigError(f"'{name}' is not a file. {unknown('config', wanted, named)}")
    return str(named[wanted])
