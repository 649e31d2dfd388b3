"""The questions that `predict` answers."""

from pathlib import Path

from rlmodules.episodes import Problem
from rlmodules.errors import require
from rlmodules.tasks.tables import read_table
from rlmodules.tasks.task import Task

COLUMNS = "question", "problem", "prompt"


def read_questions(task: Task, path: str | None, output: str | None) -> list[Problem]:
    """They get the prompt of the task's first level. A row's columns are its metadata."""
    require(path, "predict needs a file with a `question` column: set --data.questions.")
    require(not task.mix, "predict needs one task's prompt, and not a mixture's.")
    assert path
    if output:
        require(not Path(output).exists(), f"data.output '{output}' exists. Name a new file.")
    return [Problem(task.title, 0, row.text(*COLUMNS), None, dict(row)) for row in read_table(path, "test", COLUMNS)]
