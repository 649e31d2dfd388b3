import json

import pytest

from rlmodules import make_task
from rlmodules.errors import ConfigError
from rlmodules.tasks.check import check_task

GSM8K = {"question": "What do 3 bikes at $400 cost?", "answer": "They cost 3 * 400 = <<3*400=1200>>1200.\n#### 1,200"}
AQUA = {"question": "Half an hour is", "options": ["A)20 minutes", "B)30 minutes"], "rationale": "60/2", "correct": "B"}
MATH = {"problem": "Halve $\\pi$.", "solution": "It is $\\boxed{\\frac{\\pi}{2}}$.", "level": "Level 2"}
MATH500 = MATH | {"answer": "\\frac{\\pi}{2}", "level": 2}


def task_of(tmp_path, *rows, **options):
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return make_task("math", path=str(path), **options)


@pytest.mark.parametrize(
    ("row", "answer", "right", "wrong", "thinking"),
    [
        (GSM8K, "1,200", "$1200", "400", "They cost 3 * 400 = 1200."),
        (AQUA, "B", "30 minutes", "A", "60/2"),
        (AQUA | {"options": str(AQUA["options"])}, "B", "(b)", "20", "60/2"),
        (MATH, "\\frac{\\pi}{2}", "pi/2", "\\pi", MATH["solution"]),
        (MATH500, "\\frac{\\pi}{2}", "0.5\\pi", "2", MATH["solution"]),
    ],
)
def test_published_sets_load_as_they_are(tmp_path, row, answer, right, wrong, thinking):
    task = task_of(tmp_path, row)
    problem = task.problem(0, 0)
    assert problem.answer == answer and task.all_levels[0].source.thinking(problem) == thinking
    assert task.score(problem, f"<answer>{right}</answer>").reward == 1
    assert task.score(problem, f"<answer>{wrong}</answer>").reward == 0.1


def test_the_options_are_part_of_the_question(tmp_path):
    assert task_of(tmp_path, AQUA).problem(0, 0).question == "Half an hour is\nA) 20 minutes\nB) 30 minutes"
    with pytest.raises(ConfigError, match="line 1: the answer C is none of the options"):
        task_of(tmp_path, AQUA | {"correct": "C"})


def test_the_flawed_rows_of_math_do_not_stop_it_loading(tmp_path):
    task = task_of(tmp_path, MATH, MATH | {"level": "Level ?"}, MATH | {"solution": "There are $\\boxed{}$ primes."})
    assert [(level.source.level, len(level.rows)) for level in task.all_levels] == [("2", 1), ("5", 1)]


@pytest.mark.parametrize(
    ("reply", "reward"),
    [
        ("So it is $\\boxed{1200}$.", 1),
        ("\\boxed{1200} <answer>7</answer>", 0.1),
        ("\\boxed{7} or \\boxed{1200}", 0.1),
        ("<answer>9**9**9**9</answer>", 0.1),
        ("<think>\\boxed{1200}</think> No idea.", 0),
        ("1200", 0),
    ],
)
def test_a_final_box_counts_when_there_are_no_tags(tmp_path, reply, reward):
    task = task_of(tmp_path, GSM8K)
    assert task.score(task.problem(0, 0), reply).reward == reward


def test_own_columns_are_named_and_the_rest_reach_an_own_verifier(tmp_path):
    (verifier := tmp_path / "near.py").write_text(
        "def verifier(content, item):\n    return abs(int(content) - int(item['answer'])) <= item['metadata']['slack']"
    )
    columns = {"question_column": "task text", "answer_column": "result"}
    task = task_of(tmp_path, {"Task_Text": "Guess.", "Result": 10, "slack": 2}, options=columns, verifier=str(verifier))
    assert [task.judge(task.problem(0, 0), answer).correct for answer in ("12", "13")] == [True, False]
    unanswered = task_of(tmp_path, {"question": "Any poem."}, options={"answer_column": None})
    assert "no reference answer" in unanswered.judge(unanswered.problem(0, 0), "None").error


def test_the_check_passes_with_the_verifier_by_name_and_examples_show_solutions(tmp_path):
    task = task_of(
        tmp_path, GSM8K, AQUA, MATH | {"level": None}, verifier="math", examples=3, options={"level_column": None}
    )
    assert check_task(task) == []
    replies = [message["content"] for message in task.messages(task.problem(0, 1))]
    assert "<think>They cost 3 * 400 = 1200.</think>\n<answer>1,200</answer>" in replies


@pytest.mark.parametrize(
    "row",
    [
        {"options": {"a": "20 minutes", "b": "30 minutes"}},
        {"options": ["20 minutes", "30 minutes"], "correct": "30 minutes"},
    ],
)
def test_options_may_be_lettered_and_the_answer_may_be_their_text(tmp_path, row):
    assert task_of(tmp_path, AQUA | row).problem(0, 0).item["question"].endswith("\nA) 20 minutes\nB) 30 minutes")
    assert task_of(tmp_path, AQUA | row).problem(0, 0).answer == "B"
    with pytest.raises(ConfigError, match="the answer 1 is none of the options"):
        task_of(tmp_path, AQUA | row | {"correct": 1})


@pytest.mark.parametrize("verifier", ["exact", "caseless"])
def test_none_is_not_the_answer_where_there_is_no_reference(tmp_path, verifier):
    task = task_of(tmp_path, {"question": "Any poem."}, options={"answer_column": None}, verifier=verifier)
    assert "no reference answer" in task.judge(task.problem(0, 0), "None").error
