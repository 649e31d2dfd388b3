"""A user's own verifiers, prompts, reward terms and generators, and mixtures."""

import json
from collections import Counter
from pathlib import Path

import pytest
import yaml

from rlmodules import make_task
from rlmodules.data import ProblemData
from rlmodules.episodes import Turn
from rlmodules.errors import ConfigError, RunError
from rlmodules.registry import import_plugin
from rlmodules.rewards.terms import as_episode
from rlmodules.tasks.check import check_task, show_check

NUMBERS = """
import time
from rlmodules.tasks import TASKS, Source

@TASKS.register("numbers")
class Numbers(Source):
    def __init__(self, low=0, high=10**9, stalls=0, raises=0):
        self.low, self.high, self.stalls, self.raises = low, high, stalls, raises

    def generate(self, seed):
        if self.stalls and seed % self.stalls == 0:
            time.sleep(100)
        if self.raises and seed % self.raises == 0:
            raise KeyError("oops")
        number = self.low + seed // 7 % (self.high - self.low)
        return {"question": f"Say {number}.", "answer": f"n{number}", "metadata": {"number": number}}

    def verify(self, answer, problem):
        while answer == "hang":
            pass
        return 1.0 if answer == problem.answer else 0.5 * (answer == problem.answer[1:])
"""


@pytest.fixture(scope="module", autouse=True)
def numbers(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "numbers_task.py"
    path.write_text(NUMBERS)
    import_plugin(str(path))


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def to(name, text):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
        return name

    return to


def score(task, answer):
    return task.score(task.problem(0, 0), f"<think>hidden</think><answer>{answer}</answer>")


def test_a_stuck_verifier_costs_one_episode():
    task = make_task("numbers", timeout=0.5)
    assert score(task, "hang").error == "the verifier took more than 0.5 s"
    assert score(task, task.problem(0, 0).answer).correct


def test_a_stuck_or_raising_generator_costs_one_problem_and_is_counted():
    task = make_task("numbers", options={"stalls": 11, "raises": 5}, timeout=0.3)
    assert len({task.problem(0, index).question for index in range(20)}) == 20
    causes = Counter(task.all_levels[0].failures)
    assert set(causes) == {"Its generator took more than 0.3 s.", "Its generator raised KeyError('oops')."}
    with pytest.raises(ConfigError, match=r"gives no problems.*KeyError"):
        make_task("numbers", options={"raises": 1}).problem(0, 0)


FUNCTION = "def verifier(content, batch_item):\n    return content == str(batch_item['metadata']['number'])\n"


@pytest.mark.parametrize(
    ("file", "code", "name"),
    [
        ("by_file.py", FUNCTION, "by_file.py"),
        ("by_name.py", FUNCTION.replace("verifier", "a") + "def b(): ...", "by_name.py:a"),
        ("dotted/path.py", FUNCTION, "dotted.path.verifier"),
        ("verifiers/numbers_verifier.py", FUNCTION, None),
        ("verifiers/other_verifier.py", FUNCTION, "other"),
        ("json.py", FUNCTION, "json.py"),
        *[
            (
                f"class{n}.py",
                f"class Mine:\n    def {method}(self, c, item): return c == item['answer'][1:]",
                f"class{n}.py",
            )
            for n, method in enumerate(["verify", "__call__"])
        ],
    ],
)
def test_a_verifier_is_picked_by_name_path_or_file(write, file, code, name):
    write(file, code)
    task = make_task("numbers", verifier=name)
    problem = task.problem(0, 0)
    assert score(task, problem.metadata["number"]).correct and score(task, problem.answer).reward == 0.1
    assert task.notes == [f"numbers uses the verifier in {file}."] * file.startswith("verifiers/")


def test_a_prompt_file_registers_itself_and_its_examples_are_training_problems(write):
    write("prompts/numbers_prompt.py", "def prompt(question, examples, metadata):\n    return repr(locals())")
    task = make_task("numbers", options={"high": 60}, examples=20)
    unseen = [problem for split in ("val", "test") for problem in task.splits.distinct(0, split, 60)]
    seen = eval(task.messages(unseen[0])[0]["content"])
    assert seen["question"] == unseen[0].question and seen["metadata"]["terminal"] is False
    assert len(seen["examples"]) == 20 and len(unseen) > 5
    assert not {example["question"] for example in seen["examples"]} & {problem.question for problem in unseen}
    assert seen["examples"][0]["reply"] == f"<answer>{seen['examples'][0]['answer']}</answer>"


def test_a_run_says_what_it_picked_up_and_its_config_names_it(write, fit, caplog):
    write("prompts/scripted_prompt.py", "def prompt(question, examples, metadata):\n    return 'Mine: ' + question")
    run = fit("--trainer.max_steps 1")
    assert run.rollouts()[0]["messages"][0]["content"].startswith("Mine: ")
    assert run.cli.datamodule.task.notes == ["scripted uses the prompt in prompts/scripted_prompt.py."]
    saved = yaml.safe_load((run.path / "config.yaml").read_text())
    assert saved["data"]["task"]["prompt"] == "prompts/scripted_prompt.py"


def test_reward_terms_are_weighted_and_kept_apart(write):
    write("bonus.py", "def reward(episode, per=1):\n    return per * len(episode.replies[0].split('<answer>')[1])")
    words = {"weight": 0.25, "words": ["hidden", "ANSWER"]}
    task = make_task(
        "numbers", rewards={"format": 0, "partial": 2, "bonus.py": {"weight": 0.1, "per": 3}, "words": words}
    )
    digits = task.problem(0, 0).answer[1:]
    bonus = 3 * len(f"{digits}</answer>")
    result = score(task, digits)
    assert result.terms == {"correctness": 0, "format": 1, "partial": 0.5, "bonus": bonus, "words": -2}
    assert result.reward == pytest.approx(1 + 0.1 * bonus - 0.5) and not result.correct
    assert "'bonus' failed: IndexError" in task.score(task.problem(0, 0), "no tags").error
    assert score(make_task("numbers"), digits).reward == 0.1, "partial credit is a choice"


@pytest.mark.parametrize(("tokens", "expected"), [(50, 0), (80, 0), (90, -0.5), (100, -1)])
def test_the_length_term_is_dapos_overlong_shaping(tokens, expected):
    task = make_task("numbers", rewards={"length": {"free": 0.8}})
    episode = as_episode(task.problem(0, 0), "")
    episode.turns = [Turn(7, 7 + tokens, limit=100)]
    assert task.final_score(episode).reward == pytest.approx(expected)


def test_a_small_space_is_trained_whole_and_validates_on_held_out_levels():
    task = make_task("numbers", levels=[{"high": 6}, {"high": 90}], test_levels=[{"low": 80, "high": 100}])
    data = ProblemData(task, prompts_per_step=600)
    trained = {(problem.level, problem.metadata["number"]) for problem in data.feed.draw(0, 1).problems}
    unseen = {(p.level, p.metadata["number"]) for batch in data.evaluation_batches("val") for p in batch.problems}
    assert {number for level, number in trained if level == 0} == set(range(6))
    assert {level for level, _ in unseen} == {1, 2}
    assert not {number for _, number in trained} & {number for _, number in unseen}


def test_check_finds_a_verifier_that_is_too_strict_or_too_kind(write, capsys):
    assert check_task(make_task("numbers"), samples=2) == []
    write("kind.py", "def verifier(content, batch_item):\n    return 1.0")
    assert "junk '?'" in check_task(make_task("numbers", verifier="kind.py"), samples=1)[0]
    write("strict.py", "def verifier(content, batch_item):\n    return 0.0")
    with pytest.raises(RunError, match=r"reference answer .* is judged wrong"):
        show_check(make_task("numbers", verifier="strict.py"))
    assert "[user]\nPut the final answer" in capsys.readouterr().out


def test_the_check_option_stops_a_run_before_it_trains(write, fit):
    write("generous.py", "def verifier(content, batch_item):\n    return 1.0")
    with pytest.raises(ConfigError, match="is judged correct"):
        fit("--data.check true --data.task.verifier generous.py")


MIX = [
    {"name": "scripted", "weight": 3, "levels": [{"padding": 0}, {"padding": 1}]},
    {"name": "scripted", "label": "flat", "options": {"reward": "flat"}, "prompt": "instruction_last"},
]


def test_a_mixture_draws_by_weight_and_logs_each_task(fit):
    run = fit(["--data.task.name", "mixture", "--data.task.mix", json.dumps(MIX)], "--data.prompts_per_step 12")
    feed = run.cli.datamodule.feed
    counts = Counter((p.task, p.level) for step in range(200) for p in feed.draw(step, 200).problems)
    shares = [counts[key] / 2400 for key in (("scripted", 0), ("scripted", 1), ("flat", 0))]
    assert shares == pytest.approx([3 / 8, 3 / 8, 1 / 4], abs=0.03)
    for record in run.rollouts():
        assert record["messages"][0]["content"].endswith("Say something.") == (record["task"] == "flat")
    rewards = [record["reward"] for record in run.rollouts(0) if record["task"] == "scripted"]
    assert run.column("train/reward/scripted")[0] == pytest.approx(sum(rewards) / len(rewards))
    assert run.column("val/reward/flat/level_0") == pytest.approx([0.1, 0.1])
    assert run.column("train/share/scripted/level_1") and run.column("train/loss/scripted/level_1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mix": [{"name": "numbers"}, {"name": "numbers"}]}, "Give each a label"),
        ({"mix": [{"name": "numbers", "wieght": 2}]}, "Did you mean 'weight'"),
        ({"mix": [{"weight": 2}]}, "needs a name"),
        ({"mix": [{"name": "numbers", "weight": "x"}]}, "wrong type"),
        ({"mix": [{"name": "numbers"}], "levels": [{}]}, "belongs to one task"),
        ({"mix": [{"name": "numbers", "options": None}]}, "wrong type"),
        ({"mix": [{"name": "numbers", "levels": [2, 3]}]}, "a dict of options for each level"),
        ({}, "goes with"),
    ],
)
def test_a_broken_mixture_says_why(options, message):
    with pytest.raises(ConfigError, match=message):
        make_task("mixture", **options)


@pytest.mark.parametrize(
    ("code", "message"), [("\nimport nowhere", "line 2: ModuleNotFound"), ("\ndef (", "Syntax.*line 2")]
)
def test_a_file_that_cannot_be_imported_gets_its_line_and_cause(write, code, message):
    with pytest.raises(ConfigError, match=f"broken.py.*{message}"):
        make_task("numbers", verifier=write("broken.py", code))


def test_a_file_may_import_lazily_and_annotate_with_names_that_only_a_type_checker_knows(write):
    head = "lazy from fractions import Fraction\nlazy import not_installed\n"
    write("half.py", f"{head}def judge(content: Text, batch_item: Item) -> Real:\n    return float(Fraction(content))")
    write("bonus.py", f"{head}def reward(episode: Episode, size: Real = 1):\n    return float(Fraction(size))")
    task = make_task("numbers", verifier="half.py", rewards={"bonus.py": {"size": 3}})
    result = score(task, "1/1")
    assert result.correct and result.terms["bonus"] == 3


@pytest.mark.parametrize(
    "definition", ["def verifier(*args): return SLOW", "verifier = (lambda: lambda *args: SLOW)()"]
)
def test_a_files_lazy_import_does_not_count_against_a_verdicts_time(write, monkeypatch, tmp_path, definition):
    monkeypatch.syspath_prepend(tmp_path)
    write(f"slow{len(definition)}.py", "import time\ntime.sleep(1)\nSLOW = 1.0")
    file = write("patient.py", f"lazy from slow{len(definition)} import SLOW\n{definition}")
    assert score(make_task("numbers", verifier=file, timeout=0.5), "1").correct


def test_a_result_that_is_no_number_costs_the_episode_and_names_its_source(write):
    write("pair.py", "import numpy\ndef verifier(content, batch_item):\n    return numpy.ones(2)")
    assert "the verifier returned array" in score(make_task("numbers", verifier="pair.py"), "1").error
    write("undefined.py", "def reward(episode):\n    return float('nan')")
    result = score(make_task("numbers", rewards={"undefined.py": 1}), "1")
    assert "'undefined' failed" in result.error and not result.terms


def test_check_tries_the_junk_that_stalls_once_a_level(monkeypatch):
    task, answers = make_task("numbers"), []
    monkeypatch.setattr(task._judge, "_verdict", lambda problem, answer: answers.append(answer) or 0)
    check_task(task, samples=3)
    assert (answers.count("9**9**9**9"), answers.count("exit()")) == (1, 3)
