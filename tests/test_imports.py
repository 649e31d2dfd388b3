"""Imports follow the direction in docs/architecture.md."""

import ast
import subprocess
import sys

import pytest

from tests.runs import ROOT

DATA = {"episodes", "errors", "seeds", "registry", "workers", "files", "folder", "shipped"}
MAY_IMPORT = {
    "rewards": DATA | {"envs.sandbox"},
    "curriculum": DATA,
    "envs": DATA | {"rewards"},
    "tasks": DATA | {"rewards", "envs"},
    "policy": DATA | {"transfers", "rewards.answers"},  # the latter for the thinking tags
    "objectives": DATA | {"transfers"},
    "report": DATA | {"logs"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_what_lies_below_it(layer):
    allowed = tuple(f"rlmodules.{name}." for name in MAY_IMPORT[layer] | {layer})
    found = [(path.name, name) for path in (ROOT / "rlmodules" / layer).rglob("*.py") for name in imports(path)]
    assert found and not [
        (f, name) for f, name in found if name.startswith("rlmodules") and not f"{name}.".startswith(allowed)
    ]


def test_rlmodules_never_imports_callbacks():
    assert not [
        path for path in ROOT.glob("rlmodules/**/*.py") for name in imports(path) if name.startswith("callbacks")
    ]


def test_list_names_every_kind_without_torch():
    code = (
        "import sys; from rlmodules import commands, report\n"
        "for kind in commands.KINDS: commands.show_list(kind, [])\n"
        "assert 'torch' not in sys.modules"
    )
    names = [
        line.split()[0]
        for line in subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).splitlines()
    ]
    expected = {
        "sudoku",
        "exact",
        "chat",
        "terminal",
        "connect_four",
        "win_loss",
        "length",
        "gaussian",
        "algorithm/dapo",
    }
    assert expected <= set(names) and len(names) > 130
