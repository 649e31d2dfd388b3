"""Every task at every default level. With FULL_SWEEP=1, more problems of each, and all tasks in other processes."""

import json
import os
import re
import subprocess
import sys
from collections import Counter

import pytest
import yaml
from reasoning_gym.factory import DATASETS

from rlmodules import make_task
from rlmodules.errors import ConfigError
from rlmodules.tasks import TASKS
from rlmodules.tasks.check import JUNK, check_task
from rlmodules.tasks.gym.catalogue import CATALOGUE
from tests.runs import ROOT
from tests.tasks.gym_samples import FULL, default_levels, describe, problems

SIZE = 20 if FULL else 1
# Here a changed answer may be right too, or near enough. test_gym_verifiers.py has their wrong answers.
SEVERAL_ANSWERS = {"graph_color", "propositional_logic", "rush_hour", "codeio"}
PLANS = {"boxnet": r", \{[^{]*\}(?=\]$)", "jugs": r', "[^"]*"(?=\]$)', "sokoban": ".$", "rubiks_cube": r"\S+$"}
UNSTEADY = ["isomorphic_strings", "ransom_note", "polynomial_multiplication", "codeio", "list_functions", "pool_matrix"]


def wrong_answer(name, answer):
    """A plan without its last move, or else the answer with another first digit or last letter."""
    if name in PLANS:
        return re.sub(PLANS[name], "", answer)
    if digit := re.search(r"[1-9]", answer) or re.search("0", answer):
        return f"{answer[: digit.start()]}{int(digit[0]) % 9 + 1}{answer[digit.end() :]}"
    changed = re.sub(r"[^\W\d](?=[\W\d]*$)|[✅❌]$", lambda letter: "z" if letter[0] in "qQ" else "q", answer)
    return changed if changed != answer else "[1]"


def test_all_of_the_librarys_tasks_are_there():
    assert {*CATALOGUE, "countdown"} == DATASETS.keys() - {"composite"} <= set(TASKS.names())
    assert len(CATALOGUE) == 104


@pytest.mark.parametrize("name", CATALOGUE)
def test_references_are_right_and_junk_and_changed_answers_are_wrong(name):
    for source, problem in problems(name, SIZE):
        assert json.loads(json.dumps(problem.metadata)) is not None and " at 0x" not in repr(source.content(problem))
        assert name == "codeio" or not re.search(r"(?i)(reply|respond) (only|with only)|other text", problem.question)
        for junk in *JUNK, problem.question:
            assert source.verify(junk, problem) == 0 or junk == problem.answer, junk
        if name != "rush_hour":
            for spelling in problem.answer, f"```\n{problem.answer}\n```", problem.answer.replace("\n", " \r\n"):
                assert source.verify(spelling, problem) == 1, problem
        if name not in SEVERAL_ANSWERS:
            assert source.verify(wrong_answer(name, problem.answer), problem) < 1, problem


def test_problems_are_the_same_in_any_process_and_in_any_order():
    names = list(CATALOGUE) if FULL else [*UNSTEADY, "decimal_arithmetic", "decimal_chain_sum"]
    code = f"""
from rlmodules import make_task
from rlmodules.seeds import derive_seed
for name in {names}[::ORDER]:
    task = make_task(name)
    for level in task.all_levels[::ORDER]:
        for index in range({8 if FULL else 3})[::ORDER]:
            problem = task.problem(level.number, index)
            print(name, level.number, index, level.key(problem), derive_seed(problem))
"""
    outputs = []
    for order in 1, -1:
        command, env = [sys.executable, "-c", f"ORDER = {order}{code}"], os.environ | {"PYTHONHASHSEED": str(2 + order)}
        run = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True, check=True)
        outputs.append(sorted(run.stdout.splitlines()))
    assert outputs[0] == outputs[1] and {line.split()[0] for line in outputs[0]} == set(names)


def test_check_passes_through_the_verifier_pool():
    assert check_task(make_task("graph_color", rewards={"partial": 1}), samples=2) == []


def test_a_seed_that_stalls_the_library_gives_a_problem():
    source = TASKS["number_sequence"](min_terms=12, max_terms=16, max_complexity=5)
    assert all(source.generate(seed) for seed in range(100))


def test_rare_wrong_references_are_passed_over():
    huge = {f"{end}_{part}": sign * 10**8 for end, sign in (("min", -1), ("max", 1)) for part in ("real", "imag")}
    for source, problem in problems("complex_arithmetic", 200, **huge):
        assert source.verify(problem.answer, problem) == 1
    for _, problem in problems("basic_arithmetic", 500, min_terms=4, max_terms=4):
        assert eval(problem.metadata["expression"]) == pytest.approx(int(problem.answer))


def test_a_usual_answer_is_right_for_half_of_the_problems():
    answers = [problem.answer for _, problem in problems("syllogism", 60, allow_some=False, allow_some_not=False)]
    assert 20 <= answers.count("No") <= 40


@pytest.mark.parametrize(
    ("name", "lazy_answer"),
    [
        ("string_insertion", lambda question: question.split()[-1]),
        ("rearc", lambda question: question.split("Input:")[-1]),
        ("number_sequence", lambda question: question.split(", ")[-2]),
        ("polynomial_equations", lambda question: "0"),
    ],
)
def test_an_answer_that_takes_no_work_is_wrong(name, lazy_answer):
    for source, problem in problems(name, SIZE):
        assert source.verify(lazy_answer(problem.question), problem) == 0, problem


@pytest.mark.parametrize(("name", "most"), [("gcd", 0.15), ("letter_counting", 0.36), ("n_queens", 0.25)])
def test_no_one_answer_wins_much_of_the_first_level(name, most):
    found = problems(name, 150, **default_levels(name)[0])
    for answer, _ in Counter(problem.answer for _, problem in found).most_common(3):
        assert sum(source.verify(answer, problem) for source, problem in found) <= most * len(found)


def test_the_wording_does_not_make_a_new_problem():
    found = problems("gcd", 40, min_value=2, max_value=4)
    assert len({problem.question for _, problem in found}) > 6
    assert len({repr(source.content(problem)) for source, problem in found}) <= 6, "the pairs of 2, 3 and 4"


def test_a_space_too_small_to_split_validates_on_a_held_out_level():
    task = make_task("tower_of_hanoi")
    assert task.splits.distinct(0, "val", 4) == [] and len(task.splits.distinct(task.level_count, "val", 4)) == 4


def test_default_levels_give_way_to_the_users_options():
    def configs(name, **options):
        return [level.source.config for level in make_task(name, options=options).all_levels]

    assert {config.num_colors for config in configs("graph_color", num_colors=7)} == {7}
    assert [(c.min_terms, c.max_terms) for c in configs("chain_sum", max_terms=3)][:2] == [(2, 3), (3, 3)]
    assert [config.max_remove for config in configs("n_queens", n=6)] == [4, 6]
    assert [config.length for config in configs("ab", length=12)] == [12]


def test_options_take_the_librarys_types():
    assert make_task("word_sorting", levels=[{"transformation": "uppercase"}]).problem(0, 0).answer.isupper()
    dates = {"min_date": "2020-01-01", "max_date": "2020-12-31", "task_types": ["date"]}
    assert "2020" in make_task("time_intervals", levels=[dates]).problem(0, 0).question
    assert all(len(problem.question) <= 900 for _, problem in problems("arc_agi", 3, max_characters=900))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("graph_coloring", {}, "Did you mean 'graph_color'"),
        ("nqueens", {}, "Did you mean 'n_queens'"),
        ("towers_of_hanoi", {}, "Did you mean 'tower_of_hanoi'"),
        ("island", {}, "Did you mean 'largest_island'"),
        ("graph_color", {"num_colours": 3}, "Did you mean 'num_colors'"),
        ("graph_color", {"num_colors": "3"}, "num_colors must be a whole number"),
        ("graph_color", {"edge_probability": 2}, "edge_probability"),
        ("sudoku", {"min_empty": 40, "max_empty": 30}, r"min_empty \(40\) is above max_empty \(30\)"),
        ("sudoku", {"seed": 1}, "Unknown option 'seed'"),
        ("word_sorting", {"transformation": "upper"}, "Did you mean 'uppercase'"),
        ("rush_hour", {"min_moves": 90, "max_moves": 99}, "No puzzles"),
    ],
)
def test_a_mistake_gets_an_error_that_names_it(name, options, message):
    with pytest.raises(ConfigError, match=message):
        make_task(name, options=options)


@pytest.mark.parametrize("name", ["island", "tower_of_hanoi", "graph_color_reinforce", "mixture"])
def test_the_levels_of_shipped_configs_pass_the_check(name):
    options = yaml.safe_load((ROOT / "configs" / f"{name}.yaml").read_text())["data"]["task"]
    assert check_task(make_task(**options), samples=1) == []


def test_the_manual_lists_each_tasks_levels():
    rows = re.findall(r"^\| `(\w+)` \| (\d+) \| (.*?) \|", (ROOT / "docs/reasoning-gym.md").read_text(), re.MULTILINE)
    assert rows == [(name, str(len(default_levels(name))), describe(default_levels(name))) for name in CATALOGUE]
