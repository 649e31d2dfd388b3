"""The seven algorithms through `fit`, against their formulas written out on stock transformers."""

import re
from itertools import groupby
from statistics import fmean, stdev

import pytest
import torch
import yaml

from rlmodules.errors import ConfigError
from rlmodules.run_names import run_name
from tests import naive, runs, tiny
from tests.runs import KEEP_ALL, QUICK, SGD, algorithm, assert_close

OVERLAYS = ["reinforce", "grpo", "rloo", "dr_grpo", "dapo", "gspo", "cispo"]
SOME_FLAT = "--data.task.options.reward some_flat"


def groups_of(records):
    return [list(group) for _, group in groupby(records, key=lambda record: record["group"])]


def naive_loss(overlay, policy, old, records, limit):
    """Without KL. `old` is the model that sampled the records."""
    groups = [group for group in groups_of(records) if overlay != "dapo" or len({r["reward"] for r in group}) > 1]
    losses = []
    for group in groups:
        rewards = [record["reward"] for record in group]
        for reward, record in zip(rewards, group, strict=True):
            advantage = {
                "reinforce": reward - fmean(record["reward"] for record in records),
                "rloo": reward - (sum(rewards) - reward) / (len(rewards) - 1),
                "dr_grpo": reward - fmean(rewards),
            }.get(overlay, (reward - fmean(rewards)) / (stdev(rewards) + 1e-4))
            logprobs = naive.trained_logprobs(policy, record)
            log_ratio = logprobs - naive.trained_logprobs(old, record).detach()
            ratio = (log_ratio.mean() if overlay == "gspo" else log_ratio).exp()
            low, high = {"dapo": (0.8, 1.28), "gspo": (1 - 3e-4, 1 + 4e-4)}.get(overlay, (0.8, 1.2))
            gain = {"reinforce": logprobs, "rloo": logprobs, "cispo": ratio.detach().clamp(max=5) * logprobs}
            losses.append(-advantage * gain.get(overlay, ratio.clamp(max=high) if advantage > 0 else ratio.clamp(low)))
    if overlay in ("dapo", "cispo"):
        return torch.cat(losses).mean()
    episodes = torch.stack([loss.mean() if overlay in ("grpo", "gspo") else loss.sum() for loss in losses])
    return episodes.mean() / (limit if overlay == "dr_grpo" else 1)


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_two_updates_match_the_formula_and_the_run_is_named_after_it(fit, llama, overlay):
    rate = 0.02 if overlay in ("reinforce", "rloo") else 0.5
    flags = f"--model.learning_rate {rate} --model.updates_per_step 2 --trainer.max_steps 1 --model.tokens_per_pack 200"
    before = algorithm("gspo" if overlay == "dapo" else "dapo")  # nothing of an earlier overlay may be left
    run = fit(SGD, QUICK, before, algorithm(overlay), SOME_FLAT, flags, "--model.sampling.max_new_tokens 40")
    start, policy, records = naive.load(llama), naive.load(llama), run.rollouts()
    assert len({sum(record["trained"]) for record in records}) > 1, "episodes must differ in length"
    assert len(groups_of(records)) == (6 if overlay == "dapo" else 3)
    assert 0 < run.column("train/flat_groups")[0] < 1
    assert run.column("train/loss") == pytest.approx([naive_loss(overlay, start, start, records, 40).item()], abs=1e-4)
    optimizer = torch.optim.SGD(policy.parameters(), rate)
    for _ in range(2):
        optimizer.zero_grad()
        naive_loss(overlay, policy, start, records, 40).backward()
        optimizer.step()
    change = {name: weight - start.get_parameter(name) for name, weight in run.weights().items()}
    assert_close(change, {name: weight - start.get_parameter(name) for name, weight in policy.named_parameters()})
    assert f"-scripted-{overlay}-balanced-" in run_name(yaml.safe_load((run.path / "config.yaml").read_text()))


@pytest.fixture(scope="module")
def learner(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("learner"), hidden_size=64, head_dim=16)


def assert_learns(fit, model, *flags):
    settings = "--data.task.options.reward letters --model.sampling.max_new_tokens 6 --model.group_size 8"
    run = fit(*flags, QUICK, settings, "--model.learning_rate 0.01 --trainer.max_steps 20", model=model)
    accuracy = run.column("train/accuracy")
    assert fmean(accuracy[:2]) < 0.2 and fmean(accuracy[-2:]) > 0.7
    return run


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_each_algorithm_teaches_a_tiny_model_to_write_letters(fit, learner, overlay):
    run = assert_learns(fit, learner, algorithm(overlay))
    assert run.column("train/entropy")[-1] < run.column("train/entropy")[0] - 1
    assert set(run.column("train/clip_fraction")) == {0}


def test_the_advantage_and_loss_in_the_docs_train_from_one_file(fit, learner, tmp_path):
    page = (runs.ROOT / "docs/algorithms.md").read_text()
    (tmp_path / "my_objective.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    flags = re.search(r"--plugins my_objective.py(.*?)```", page, re.DOTALL)[1].replace("\\", "")
    run = assert_learns(fit, learner, f"--plugins {tmp_path}/my_objective.py", flags)
    assert run.cli.model.objective.loss.temperature == 2
    assert "-AboveMedian-SoftGate-" in run_name(yaml.safe_load((run.path / "config.yaml").read_text()))


@pytest.mark.parametrize(
    ("loss", "option", "value"),
    [("PolicyGradient", "average", "sum"), ("ClippedWeight", "average", "token"), ("SequenceRatio", "clip", 3e-4)],
)
def test_a_loss_picked_by_flag_has_its_own_defaults(fit, loss, option, value):
    assert getattr(fit(QUICK, f"--model.loss {loss} --trainer.max_steps 1").cli.model.loss, option) == value


def test_dapo_adds_its_length_term_to_the_tasks_own_which_win(fit):
    def reward_terms(rewards):
        run = fit(algorithm("dapo"), QUICK, "--trainer.max_steps 1 --data.task.options.reward flat", rewards)
        return {
            name: value for name, value in run.rows()[0].items() if re.fullmatch(r"train/reward(/\w+h|/words)?", name)
        }

    terms = reward_terms(["--data.task.rewards", "{words: {words: [never]}}"])
    assert "train/reward/words" in terms and terms["train/reward/length"] < -0.1
    assert terms["train/reward"] == pytest.approx(0.1 + terms["train/reward/length"])
    assert reward_terms(["--data.task.rewards", "{length: 0}"])["train/reward"] == pytest.approx(0.1)


def test_dapo_with_only_flat_groups_changes_nothing(fit, llama):
    flags = "--data.shaping null --data.task.options.reward flat --model.kl_coef 0.1 --model.entropy_coef 0.1"
    run = fit(algorithm("dapo"), QUICK, flags, "--model.learning_rate 0.1")
    assert run.column("train/grad_norm") == run.column("train/loss") == [0, 0]
    assert_close(run.weights(), dict(naive.load(llama).named_parameters()), atol=0)


def test_dapo_with_an_entropy_bonus_on_uneven_ranks_matches_one_process(fit):
    flags = "--data.prompts_per_step 1 --data.shaping null --trainer.max_steps 6 --model.updates_per_step 2"
    flags += " --model.kl_coef 0.1 --model.entropy_coef 0.1 --model.learning_rate 0.1"
    one, two = (fit(SGD, algorithm("dapo"), QUICK, SOME_FLAT, flags, ranks=ranks) for ranks in (1, 2))
    assert {0.5, 1} <= set(two.column("train/flat_groups")) and max(two.column("train/clip_fraction")) > 0
    assert_close(two.weights(), one.weights())
    for ours, theirs in zip(two.untimed_rows(), one.untimed_rows(), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize("fast_path", [True, False])
def test_the_entropy_bonus_acts_on_flat_groups_with_the_budgets_bias(fit, llama, fast_path):
    flags = "--model.thinking.min_tokens 5 --model.thinking.max_tokens 16 --model.sampling.max_new_tokens 26"
    flags += f" --model.sampling.temperature 0.8 --model.fast_path {fast_path} --model.tokens_per_pack 150"
    run = fit(SGD, KEEP_ALL, QUICK, flags, "--data.task.options.reward flat --model.entropy_coef 0.5")
    policy, tokenizer = naive.load(llama, run.weights(1)), tiny.tokenizer()
    budget = tokenizer, 5, 16, tuple(policy.generation_config.eos_token_id)
    entropies = [
        torch.distributions.Categorical(logits=row[row.isfinite()]).entropy()
        for record in run.rollouts(1)
        for row in naive.distributions(policy, record, 0.8, budget)[torch.tensor(record["trained"][1:])]
    ]
    entropy = torch.stack(entropies).mean()
    assert_close(run.gradient(1), naive.gradient(policy, -0.5 * entropy))
    assert run.column("train/loss")[1] == pytest.approx(-0.5 * entropy.item(), abs=1e-5)
    assert run.column("train/entropy")[1] == pytest.approx(entropy.item(), abs=0.2)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model.entropy_coef -1", "entropy_coef"),
        ("--data.oversampling 0.5", "oversampling"),
        ("--model.drop_flat_groups true --model.advantage RawReward --model.group_size 1", "group of one is flat"),
        ("--model.advantage LeaveOneOut --model.group_size 1", "at least 2 for LeaveOneOut"),
        ("--data.shaping.lenght 1", "Did you mean 'length'"),
    ],
)
def test_bad_settings_are_refused(fit, flags, cause):
    with pytest.raises(ConfigError, match=cause):
        fit(flags)
