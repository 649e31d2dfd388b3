import json
from itertools import combinations, product
from random import Random
from statistics import fmean

import pytest

from rlmodules.errors import ConfigError
from rlmodules.evaluation import pass_at_k, wilson
from rlmodules.policy import Policy
from tests import runs

SAMPLED = "--data.eval_samples 5 --data.eval_temperature 1 --data.eval_size 6"
HELD_OUT = ["--data.task.test_levels", "[{padding: 3}]"]


def brute_force(verdicts, k):
    return fmean(any(chosen) for chosen in combinations(verdicts, k))


def on_run(command, run, *flags):
    return runs.in_process([command, "--run", str(run.path), *runs.words(flags)])


def entries(run):
    return json.loads((run.path / "eval.json").read_text())


def episodes(run, entry):
    return [json.loads(line) for line in (run.path / entry["rollouts"]).read_text().splitlines()]


def test_pass_at_k_matches_brute_force():
    for n in range(1, 9):
        for right, k in product(range(n + 1), range(1, n + 1)):
            assert pass_at_k(n, right, k) == pytest.approx(brute_force([True] * right + [False] * (n - right), k))


@pytest.mark.parametrize("truth", [0.03, 0.3, 0.9])
def test_the_interval_covers_the_truth_95_times_in_100(truth):
    random = Random(0)
    intervals = [wilson(fmean(random.random() < truth for _ in range(100)), 100) for _ in range(1500)]
    assert 0.92 < fmean(low <= truth <= high for low, high in intervals) < 0.98


@pytest.mark.parametrize("mode", ["", "--model.lora.rank 2"])
def test_a_run_is_tested_alike_from_its_checkpoint_and_its_final_folder(fit, capsys, mode):
    run = fit("--model.learning_rate 0.01 --model.kl_coef 0.1 --trainer.limit_val_batches 0", mode, HELD_OUT)
    tested = on_run("test", run, SAMPLED)
    assert tested.model.policy.reference is None and not tested.trainer.optimizers
    on_run("test", run, SAMPLED, "--ckpt_path last")
    final, checkpoint = entries(run)
    assert final["settings"]["model"].endswith("final") and checkpoint["settings"]["checkpoint"].endswith("2.ckpt")
    assert final["results"] == checkpoint["results"] and final["metrics"] == checkpoint["metrics"]
    overall, _, held_out = final["results"]
    assert (overall["problems"], held_out["level"], held_out["held_out"]) == (12, 1, True)
    groups = [[e["correct"] for e in episodes(run, final) if e["group"] == group] for group in range(12)]
    for k in 1, 2, 4, 5:
        assert overall[f"pass@{k}"] == pytest.approx(fmean(brute_force(verdicts, k) for verdicts in groups))
    assert "1 (held out)" in capsys.readouterr().out


def test_runs_of_other_seeds_meet_the_same_problems_until_the_evaluation_seed_changes(fit):
    def questions(run, *flags):
        on_run("validate", run, *flags)
        return [episode["question"] for episode in episodes(run, entries(run)[-1])]

    first, second = (fit(f"--seed_everything {seed} --trainer.max_steps 1") for seed in (1, 2))
    assert questions(first) == questions(second) != questions(second, "--data.eval_seed 1")


def test_a_sweep_keeps_each_budget_and_the_room_for_the_answer(fit):
    run = fit("--model.thinking.min_tokens 20 --model.thinking.max_tokens 20 --model.sampling.max_new_tokens 40")
    on_run("test", run, "--data.eval_budgets [0,8,30]")
    for entry, budget in zip(entries(run), (0, 8, 30), strict=True):
        assert entry["settings"]["max_new_tokens"] == 20 + budget
        assert all(min(budget, 20) <= e["turns"][0]["thinking_tokens"] <= budget for e in episodes(run, entry))


def test_a_run_without_weights_is_refused_and_not_tested_untrained(fit):
    run = fit("--callbacks.export null --callbacks.checkpoints null --trainer.max_steps 1")
    with pytest.raises(ConfigError, match="no trained weights"):
        on_run("test", run)


def test_a_runs_config_alone_does_not_pass_for_its_trained_model(fit):
    config = str(fit("--trainer.max_steps 1").path / "config.yaml")
    with pytest.raises(ConfigError, match="Pass --run"):
        runs.in_process(["test", "--config", config])


def test_predict_answers_each_question_in_order_and_overwrites_nothing(fit, tmp_path, monkeypatch):
    run = fit("--trainer.max_steps 1")
    (tmp_path / "mine.csv").write_text("id,Question\n7,One?\n8,Two?\n9,Three?\n")
    flags = f"--data.questions {tmp_path}/mine.csv --data.eval_batch_size 2"
    on_run("predict", run, flags)
    on_run("predict", run, flags)
    first, second = (path.read_text() for path in sorted(run.path.glob("mine-answers*.jsonl")))
    records = list(map(json.loads, first.splitlines()))
    assert [(r["question"], r["metadata"]["id"]) for r in records] == [("One?", "7"), ("Two?", "8"), ("Three?", "9")]
    assert first == second and all(record["reply"] for record in records)
    monkeypatch.setattr(Policy, "__init__", lambda *args, **kwargs: pytest.fail("the model was loaded"))
    with pytest.raises(ConfigError, match="exists"):
        on_run("predict", run, flags, f"--data.output {tmp_path}/mine.csv")


def test_the_table_names_the_weights_and_gives_a_games_results(llama, tmp_path, capsys):
    flags = "--data.task.name tictactoe --model.sampling.max_new_tokens 1", ["--model.prefill", "1 or 2"]
    runs.in_process(runs.arguments(llama, tmp_path, flags, "test"))
    lines = capsys.readouterr().out.splitlines()
    assert f"Weights: {llama}" in lines
    heading, *rows = (line.split() for line in lines if line.startswith(("task", "tictactoe")))
    assert heading[-4:] == ["wins", "draws", "losses", "illegal"]
    assert [row[-4:] for row in rows] == [["0.0%", "0.0%", "100.0%", "100.0%"]] * 4
