import math
import subprocess
import sys

import pytest
from reasoning_gym.games.countdown import CountdownConfig, CountdownDataset

from rlmodules import make_task
from rlmodules.episodes import Problem
from rlmodules.errors import ConfigError
from rlmodules.seeds import derive_seed
from rlmodules.tasks.countdown import Countdown, solves
from tests.runs import ROOT

TASK = make_task("countdown")
PROBLEM = Problem("countdown", 0, "", None, {"numbers": [2, 3, 4], "target": 14})


@pytest.mark.parametrize(
    "answer",
    [
        "2+3*4",
        " (4 * 3) + 2\n",
        "2 + 3*4 = 14",
        "14 = 2 + 3*4",
        "2 + 3 \u00d7 4",
        "2*(3 + 4).",
        "$2 \\times [3+4]$",
        "3x4+2",
    ],
)
def test_every_honest_spelling_is_right(answer):
    score = TASK.score(PROBLEM, f"<answer>{answer}</answer>")
    assert (score.correct, score.reward, score.terms) == (True, 1.0, {"correctness": 1, "format": 1})


@pytest.mark.parametrize(
    "answer",
    [
        *["14", "2+3+4", "2*(3+4)*1", "2+3*4+2-2", "3*4+2=15", "2+3+4=14", "14=14", "2+3*4=14=14", "2 3 4", "2.0+3*4"],
        *["0xE # 2 3 4", "2**4-3+1", "4**2-3//2", "2+3*4%99", "4!-2*3", "sqrt(4)*(3+4)", "9**9**9**9", "exit()"],
        *["2/(3-3)", "2+3*4 or 2*3*4", "\u0662+3*4"],
    ],
)
def test_anything_else_gets_only_the_format_reward(answer):
    score = TASK.score(PROBLEM, f"<answer>{answer}</answer>")
    assert (score.correct, score.reward) == (False, 0.1)


def test_division_is_exact():
    problem = Problem("countdown", 0, "", None, {"numbers": [3, 3, 8, 8], "target": 24})
    assert TASK.score(problem, "<answer>8 \u00f7 (3 - 8/3)</answer>").correct  # 23.99999999999999 in floats
    problem.metadata = {"numbers": [1, 10**9, 5], "target": 5}
    assert not TASK.score(problem, f"<answer>5 + 1/{10**9}</answer>").correct


@pytest.mark.parametrize(
    ("reply", "reward"),
    [
        ("2+3*4", 0),
        ("<answer>2+3*4", 0),
        ("<answer> </answer>", 0),
        ("<think><answer>2+3*4</answer>", 0),
        ("<think><answer>2+3*4</answer></think>", 0),
        ("<think><answer>1</answer></think><answer>2+3*4</answer>", 1),
        ("<answer>2+3*4</answer><answer>2+3+4</answer>", 0.1),
        ("In <answer> tags: <answer>2+3*4</answer> done", 1),
    ],
)
def test_only_the_last_whole_answer_outside_the_thinking_counts(reply, reward):
    assert TASK.score(PROBLEM, reply).reward == reward


@pytest.mark.parametrize("verify", [lambda *args: None, lambda *args: math.nan, lambda *args: 1 / 0, lambda *args: "1"])
def test_a_failing_verifier_gives_no_reward_and_says_why(verify):
    task = make_task("countdown")
    task.all_levels[0].source.verify = verify
    score = task.score(PROBLEM, "<answer>1</answer>")
    assert score.reward is None and not score.correct and "verifier" in score.error


def test_reference_answers_are_right_and_levels_follow_their_options():
    task = make_task("countdown", options={"max_value": 30}, test_levels=[{"min_numbers": 6, "max_value": 9}])
    for level, index in ((level, index) for level in range(5) for index in range(40)):
        problem = task.problem(level, index)
        assert task.score(problem, f"<answer>{problem.answer}</answer>").correct
        assert len(problem.metadata["numbers"]) == level + 2
        assert max(problem.metadata["numbers"]) <= (9 if level == 4 else 30)


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"min_numbers": 2, "max_numbers": 5}, 100),
        ({"shuffle": False, "max_value": 6}, 100),
        ({"operators": ["/", "*", "/", "-"], "min_value": 2, "max_value": 12}, 50),
        ({"min_numbers": 10, "max_numbers": 20, "max_value": 9, "max_target": 10**9}, 20),
        ({"min_numbers": 2, "max_numbers": 3, "max_value": 10**20, "max_target": 10**60}, 30),
        ({"min_numbers": 2, "max_numbers": 2, "operators": "+", "min_target": 99, "max_target": 99}, 10),
    ],
)
def test_every_seed_gives_reasoning_gyms_problem_so_that_stored_runs_resume(options, count):
    ours = Countdown(**options)
    theirs = CountdownDataset(CountdownConfig(**{"min_target": 1, "max_target": 100} | options, seed=0))
    for seed in [0, *map(derive_seed, range(count))]:
        try:
            item = theirs[seed]
        except ValueError:
            assert ours.generate(seed) is None
        else:
            numbers, target = item["metadata"]["numbers"], item["metadata"]["target"]
            assert ours.generate(seed) == {
                "question": f"Using {', '.join(map(str, numbers[:-1]))} and {numbers[-1]}, make {target}.",
                "answer": item["answer"],
                "metadata": {"numbers": numbers, "target": target},
            }


@pytest.mark.parametrize(
    "options", [{"min_numbers": 1}, {"min_value": 0}, {"min_target": 0}, {"operators": []}, {"operators": ["+", "^"]}]
)
def test_options_that_the_generator_cannot_take_are_named(options):
    with pytest.raises(ConfigError, match=f"{next(iter(options))} must be"):
        make_task("countdown", levels=[options])


def test_splits_share_no_content_over_seeds_and_overlapping_levels():
    task = make_task(
        "countdown", options={"min_numbers": 2, "max_numbers": 2}, levels=[{"max_value": 9}, {"max_value": 12}]
    )

    def contents(split):
        problems = [task.problem(level, n, split, seed) for level in (0, 1) for n in range(100) for seed in (0, 1)]
        return {(*sorted(problem.metadata["numbers"]), problem.metadata["target"]) for problem in problems}

    train, val, test = map(contents, ("train", "val", "test"))
    assert len(train) > 100 and len(val) > 10 and len(test) > 10
    assert not train & val and not train & test and not val & test


def test_distinct_problems_end_when_a_level_runs_out():
    task = make_task("countdown", levels=[{"min_numbers": 2, "max_numbers": 2, "max_value": 6}])
    contents = [task.all_levels[0].key(problem) for problem in task.splits.distinct(0, "train", 1000)]
    assert 20 < len(set(contents)) == len(contents) < 84


@pytest.mark.parametrize(
    ("level", "message"),
    [
        ({"max_value": 1, "operators": ["+"]}, "no problems for 'val'"),
        ({"max_value": 3, "min_target": 99}, "no problems"),
    ],
)
def test_a_level_that_is_too_narrow_says_so(level, message):
    task = make_task("countdown", levels=[{"min_numbers": 2, "max_numbers": 2} | level])
    with pytest.raises(ConfigError, match=message):
        task.problem(0, 0, "train"), task.problem(0, 0, "val")


def test_problems_are_the_same_in_any_process_and_need_no_torch():
    code = (
        "import sys, rlmodules, rlmodules.curriculum; print(rlmodules.make_task('countdown').problem(1, 7)); "
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).strip() == str(TASK.problem(1, 7))


def test_worked_examples_are_right_and_are_training_problems():
    for item in TASK.all_levels[0].source.examples:
        example = Problem("countdown", 0, **item)
        assert TASK.splits.split_of(example) == "train"
        assert TASK.score(example, f"<answer>{example.answer}</answer>").correct
    assert len(make_task("countdown", examples=11).messages(PROBLEM)) == 2 * 11 + 1


@pytest.mark.parametrize(
    ("options", "counts"),
    [({"min_numbers": 3, "max_numbers": 3}, [3]), ({"max_numbers": 3}, [2, 3]), ({"min_numbers": 6}, [6])],
)
def test_the_default_levels_keep_to_the_range_in_the_options(options, counts):
    task = make_task("countdown", options=options)
    assert [len(task.problem(level, 0).metadata["numbers"]) for level in range(task.level_count)] == counts


def test_an_expression_may_be_wrapped_or_typeset():
    right = [r"\boxed{48/6+3}", "**48/6+3 = 11**", r"\dfrac{48}{6} + 3 = \boxed{11}", "```python\n48/6+3\n```"]
    right += [r"48 \div 6 \, + 3"]
    wrong = [r"\frac{6}{48} + 3", r"3\frac{48}{6}", "48/6(3)", "48**6+3", r"\boxed{11}", r"48 \, 6 + 3"]
    assert [answer for answer in right + wrong if solves(answer, [48, 6, 3], 11)] == right
    assert solves("3(5 + 2)", [3, 5, 2], 21) and solves("(5+2)(4-1)", [5, 2, 4, 1], 21)
    assert solves(r"\frac{8}{3 - \frac{8}{3}}", [8, 8, 3, 3], 24)
