"""The questions that `predict` answers."""

from rlmodules.episodes import Problem
from rlmodules.errors import require
from rlmodules.tasks.choices import choices_of, with_choices
from rlmodules.tasks.tables import read_table
from rlmodules.tasks.task import Task

COLUMNS = "question", "problem", "prompt"


def read_questions(task: Task, path: str | None) -> list[Problem]:
    """They get the prompt of the task's first level. The metadata is the row, which can name its place."""
    require(path, "predict needs a file with a `question` column: set --data.questions.")
    require(
        not task.mix,
        "predict needs one task's prompt, and not a mixture's. Add --data.task.mix [] and name a task: "
        "--data.task.name countdown, say, or for any question "
        f"--data.task.name math --data.task.path {path} --data.task.options.answer_column null",
    )
    assert path
    rows = read_table(path, "test", COLUMNS, with_unnamed=True)
    return [Problem(task.title, 0, with_choices(row.prose(*COLUMNS), choices_of(row)), None, row) for row in rows]
