"""Python programs, judged in the sandbox by stdin/stdout tests, asserts or function calls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rlmodules.envs import Brief, Environment, Match
from rlmodules.envs.confinement import modules_of
from rlmodules.envs.sandbox import Caps, check
from rlmodules.episodes import Problem
from rlmodules.errors import ConfigError, require
from rlmodules.rewards.programs import CODE_CLOSE, CODE_OPEN, Suite, extract_program, passes
from rlmodules.seeds import derive_seed
from rlmodules.tasks.folders import Part, natural
from rlmodules.tasks.listed import FileSource
from rlmodules.tasks.rows import Row, as_text
from rlmodules.tasks.source import TASKS, Item
from rlmodules.tasks.suites import APPS, TESTS, optional, structured, suite_of
from rlmodules.tasks.tables import read_table

QUESTION = ("question", "description", "problem", "text", "prompt")
SOLUTION = ("solution", "code", "answer", "canonical_solution")
_APPS_FILES = {"question": "question.txt", "starter_code": "starter_code.py", "solutions": "solutions.json"}
_APPS_FILES |= {APPS: "input_output.json"}


@TASKS.register("coding")
@dataclass
class Coding(FileSource):
    """Python programs for the problems of a file, such as MBPP or APPS.

    Args:
        shown_tests: How many of a problem's asserts its question shows. The last is never shown.
        tolerance: How far off a number may be, absolutely or relatively, if it is expected with a decimal point.
        sandbox: The caps that differ from the defaults.
    """

    shown_tests: int = 1
    tolerance: float = 1e-6
    sandbox: dict[str, Any] | None = None

    instruction = "Solve the problem in Python."
    how_to_answer = f"Put the whole program between {CODE_OPEN} and {CODE_CLOSE}."
    isolated = False  # the sandbox bounds it

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self.shown_tests, int) and self.shown_tests >= 0, "shown_tests must be 0 or more.")
        require(isinstance(self.tolerance, int | float) and 0 <= self.tolerance < 1, "tolerance must be from 0 to 1.")
        self.caps = Caps.of(self.sandbox)

    def columns(self) -> Sequence[str]:
        return *QUESTION, *SOLUTION, *TESTS, APPS

    def has_test_split(self, path: str) -> bool:
        if _apps_folders(path):
            return all(_apps_folders(path, part) for part in ("train", "test"))
        return super().has_test_split(path)

    def read(self, path: str, part: Part) -> Iterable[Row]:
        """Problems in APPS's format are left out if they have no tests, or not one output for each input."""
        folders = _apps_folders(path, part) or _apps_folders(path)
        rows = map(_apps_row, folders) if folders else super().read(path, part)
        tested = [row for row in rows if not _lacks_apps_tests(row)]
        require(tested, f"{path} has no problems with tests.")
        return tested

    def item(self, row: Row) -> Item:
        asked = [column] if (column := row.filled(*QUESTION)) else QUESTION
        statement, reference = row.prose(*asked), _reference(row)
        if (body := row.filled("canonical_solution")) and body == row.filled(*SOLUTION):
            reference = f"{row.value(*asked)}{row[body]}"  # HumanEval's continues its prompt
        suite, about_tests = suite_of(row, reference, self.shown_tests, modules_of(self.caps.libraries))
        starter = optional(row, "starter_code")
        question = "\n\n".join(filter(None, [statement, about_tests, starter and f"Start from:\n{starter}"]))
        # The tests stay out of the metadata, which every episode's log repeats.
        metadata = {"id": optional(row, "task_id", "problem_id", "id"), "tests": f"{derive_seed(suite):x}"}
        gist = " ".join(f"{statement} {starter} {'' if suite.asserts else about_tests}".casefold().split())
        return {"question": question, "answer": reference or None, "metadata": metadata, "suite": suite, "gist": gist}

    def content(self, problem: Problem) -> object:
        return self._as_tested.get(problem.question, problem.question)

    @cached_property
    def _as_tested(self) -> dict[str, str]:
        """The test problem's question, for each copy of one that differs in letter case, spacing or shown asserts."""
        tests, _ = self._test_listing() or ([], {})
        tested = {mark: item["question"] for item in tests for mark in _marks(item)}
        copies = {item["question"]: tested[mark] for item in self._items for mark in _marks(item) if mark in tested}
        return copies | {item["question"]: item["question"] for item in tests}

    @property
    def _items(self) -> list[Item]:
        return [*(self.rows() or ()), *(self.test_rows() or ())]

    @cached_property
    def _suites(self) -> dict[str, Suite]:
        return {item["metadata"]["tests"]: item["suite"] for item in self._items}

    def environment(self, brief: Brief) -> Environment | Match:
        check(self.caps)  # a run tries its environments before the model loads
        return super().environment(brief)

    def extract(self, reply: str) -> str | None:
        return extract_program(reply)

    def reply_with(self, answer: str) -> str:
        return f"{CODE_OPEN}\n{answer}\n{CODE_CLOSE}"

    def verify(self, answer: str, problem: Problem) -> float:
        return float(passes(answer, self._suites[problem.metadata["tests"]], self.caps, self.tolerance))


def _marks(item: Item) -> list[tuple[str, str]]:
    """Two problems are one if they share a mark. A statement may be too general to tell their asserts apart."""
    lines = [line.strip().casefold() for line in item["suite"].asserts.splitlines() if "assert" in line]
    return [(item["gist"], line) for line in lines or [""]]


def _lacks_apps_tests(row: Row) -> bool:
    if not row.filled(APPS):
        return bool(row.column(APPS)) and not row.filled(*TESTS, "inputs")
    tests = structured(row, APPS)
    if isinstance(tests, dict) and all(isinstance(tests.get(key), list) for key in ("inputs", "outputs")):
        return not 0 < len(tests["inputs"]) == len(tests["outputs"])
    return not tests


def _reference(row: Row) -> str:
    solutions = structured(row, "solutions") if row.column("solutions") else None
    return as_text(solutions[0]) if isinstance(solutions, list) and solutions else optional(row, *SOLUTION)


def _apps_folders(path: str, part: str = "") -> list[Path]:
    """APPS has a folder per problem, within `train` and `test`."""
    root, within = Path(path).expanduser(), f"{part}/" if part else ""
    for depth in range(3 if root.is_dir() else 0):
        if found := list(root.glob(within + "*/" * depth + "question.txt", case_sensitive=False)):
            return sorted((file.parent for file in found), key=lambda folder: natural(str(folder)))
    return []


def _apps_row(folder: Path) -> Row:
    values = {"id": folder.name}
    if (metadata := folder / "metadata.json").exists():
        values |= read_table(str(metadata))[0]
    for column, name in _APPS_FILES.items():
        try:
            values[column] = (folder / name).read_text("utf-8-sig") if (folder / name).exists() else ""
        except (OSError, UnicodeDecodeError) as error:
            raise ConfigError(f"Cannot read {folder / name} as UTF-8 text: {error}") from error
    return Row(values, str(folder))
