from collections import Counter

import pytest

from rlmodules import make_task
from rlmodules.curriculum import cosine
from rlmodules.data import ProblemData

LEVELS = ["--data.task.levels", "[{padding: 0}, {padding: 1}, {padding: 2}]"]


def test_levels_are_drawn_with_the_schedules_probabilities():
    task = make_task("countdown", levels=[{"min_numbers": 2, "max_numbers": 2}] * 3)
    counts = Counter(problem.level for problem in ProblemData(task, cosine(), 1200).feed.draw(0, 10).problems)
    assert [counts[level] / 1200 for level in range(3)] == pytest.approx([3 / 6, 2 / 6, 1 / 6], abs=0.04)


def test_a_run_follows_its_schedule_and_reports_each_level(fit):
    run = fit(LEVELS, "--data.schedule classic --trainer.max_steps 6")
    assert [{record["level"] for record in run.rollouts(step)} for step in range(6)] == [{0}, {0}, {1}, {1}, {2}, {2}]
    assert run.column("train/share/level_1") == [0, 0, 1, 1, 0, 0]
    assert [row["step"] for row in run.rows() if "train/reward/level_1" in row] == [2, 3]
    assert len({record["question"] for record in run.rollouts()}) == 18


def test_a_pool_is_reshuffled_each_epoch(fit):
    run = fit("--data.train_size 6 --trainer.max_epochs 3 --trainer.max_steps -1")
    questions = [record["question"] for record in run.rollouts()[::4]]
    epochs = [tuple(questions[start : start + 6]) for start in (0, 6, 12)]
    assert len(questions) == 18 and len(set(epochs)) == 3
    assert len(set(epochs[0])) == 6 and set(epochs[0]) == set(epochs[1]) == set(epochs[2])


def test_validation_problems_are_the_same_for_every_seed_and_a_batch_covers_all_levels():
    task = make_task("countdown")
    first, second = (ProblemData(task, seed=seed, eval_size=5, eval_batch_size=8) for seed in (1, 2))
    batches = first.evaluation_batches("val")
    assert batches == second.evaluation_batches("val")
    assert [len(batch.problems) for batch in batches] == [8, 8, 4]
    assert {problem.level for problem in batches[0].problems} == {0, 1, 2, 3}
    assert first.feed.draw(0, 1) != second.feed.draw(0, 1)
