"""Questions with one short answer: GSM8K, AQuA and MATH as they are published, or a user's own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rlmodules.episodes import Problem
from rlmodules.errors import require
from rlmodules.rewards.answers import extract_answer, without_thinking
from rlmodules.rewards.equivalence import math
from rlmodules.rewards.notation import last_box
from rlmodules.tasks.choices import choices_of, labelled_letters, with_choices
from rlmodules.tasks.listed import AUTO, FileSource
from rlmodules.tasks.rows import Row, as_text
from rlmodules.tasks.source import TASKS, Item

QUESTION_COLUMNS = ("question", "problem")
ANSWER_COLUMNS = ("answer", "correct", "ground_truth", "solution")
SOLUTION_COLUMNS = ("solution", "rationale")

_RESULT = re.compile(r"(?:####|\nA:) *(\S.*)\Z")  # GSM8K's last line
_FAILED_FORMULA = re.compile(r"#(?:N/A|NAME\?|(?:DIV/0|VALUE|REF|NUM|NULL|SPILL)!)")


@TASKS.register("math")
@dataclass
class Math(FileSource):
    """A row's other columns become its `metadata`.

    Args:
        question_column: `auto` is `question` or `problem`.
        answer_column: `auto` is `answer`, or that of a published set. Null is none, for a verifier that needs none.
        first_option: 0 or 1, if a multiple-choice answer is the number of its option, counted from there.
    """

    question_column: str = AUTO
    answer_column: str | None = AUTO
    first_option: int | None = None

    instruction = "Answer the question."

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self.question_column, str), "question_column must be the name of a column.")
        require(isinstance(self.answer_column, str | None), "answer_column must be the name of a column, or null.")
        require(self.first_option in (None, 0, 1), "first_option must be 0, 1 or null.")

    @cached_property
    def _names(self) -> tuple[Sequence[str], Sequence[str]]:
        answers = ANSWER_COLUMNS if self.answer_column == AUTO else [self.answer_column] if self.answer_column else []
        return QUESTION_COLUMNS if self.question_column == AUTO else [self.question_column], answers

    def columns(self) -> Sequence[str]:
        return [*self._names[0], *self._names[1]]

    def item(self, row: Row) -> Item | None:
        questions, answers = self._names
        metadata = dict(row)
        question = row.prose(asked := _column(row, questions, "question_column"))
        del metadata[asked]
        if not answers:
            return {"question": question, "answer": None, "metadata": metadata}
        answer = row.text(answered := _column(row, answers, "answer_column"))
        metadata.pop(answered, None)
        if isinstance(row[answered], list) and all(isinstance(entry, str) for entry in row[answered]):
            raise row.error(
                f"the answer {answer:.80} is a list, whose entries may be alternatives or parts. Write one answer "
                "as text, or set the option answer_column to null and judge it with a verifier of your own."
            )
        if _FAILED_FORMULA.fullmatch(answer):
            raise row.error(f"the answer {answer} is a spreadsheet's error.")
        if result := _RESULT.search(answer):
            metadata["solution"], answer = answer[: result.start()].strip(), result[1]
        elif "\\" in answer and (box := last_box(answer)) is not None:
            if not box:  # two solutions in MATH leave their box empty
                return None
            metadata["solution"], answer = answer, box
        elif choices := choices_of(row):
            answer, metadata["choices"] = self._letter(row, answer, choices), choices
            question = with_choices(question, choices)
        return {"question": question, "answer": answer, "metadata": metadata}

    def _letter(self, row: Row, answer: str, choices: dict[str, str]) -> str:
        if (labelled := labelled_letters(row).get(answer, "")) in choices:
            return labelled
        if self.first_option is None:
            letters, kind = {text: letter for letter, text in choices.items()}, "text"
        else:
            letters, kind = {str(n): letter for n, letter in enumerate(choices, self.first_option)}, "number"
        if letter := answer.upper() if answer.upper() in choices else letters.get(answer):
            return letter
        advice = " If it counts them, set the option first_option to 0 or 1." * (answer.isdigit() and kind == "text")
        raise row.error(
            f"the answer {answer:.80} is none of the options {', '.join(choices)}, nor their {kind}.{advice}"
        )

    def level_name(self, row: Row) -> str:
        level = super().level_name(row)
        return "Level 5" if level == "Level ?" else level  # two problems in MATH have no rating

    def extract(self, reply: str) -> str | None:
        return extract_answer(reply) or last_box(without_thinking(reply)) or None

    def verify(self, answer: str, problem: Problem) -> float:
        return math(answer, problem.item)

    def content(self, problem: Problem) -> object:
        return " ".join(problem.question.casefold().split())

    def thinking(self, problem: Problem) -> str:
        row = Row(problem.metadata, "")
        solution = as_text(row.value(*SOLUTION_COLUMNS)) if row.column(*SOLUTION_COLUMNS) else ""
        return re.sub(r"<<[^<>]*>>", "", solution)  # GSM8K's notes for a calculator


def _column(row: Row, names: Sequence[str], option: str) -> str:
    if (column := row.column(*names)) is None:
        raise row.error(
            f"there is no column '{names[0]}'. It has {list(row)!r:.300}. Name one in data.task.options.{option}."
        )
    return column
