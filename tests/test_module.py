"""What a step computes, read from the run folder and compared with a naive loop on stock transformers."""

import statistics
import weakref

import pytest
import torch

from rlmodules.errors import RunError
from rlmodules.policy import Policy
from tests import naive, runs, tiny
from tests.runs import KEEP_ALL, QUICK, SGD, assert_close

REINFORCE = f"--config {runs.ROOT}/configs/algorithm/reinforce.yaml"


def check_second_step(run, model, kl_coef=0.0, temperature=1.0, budget=None):
    """At the second step, the sampler must have the new weights and the reference the old ones."""
    policy, records = naive.load(model, run.weights(1)), run.rollouts(1)
    assert naive.largest_gap(naive.load(model), run.rollouts(0), temperature) < 1e-3
    assert naive.largest_gap(policy, records, temperature) < 1e-3
    assert_close(run.gradient(1), naive.grpo_gradient(policy, naive.load(model), records, kl_coef, temperature, budget))
    assert max(run.column("train/logprob_gap")) < 1e-4


@pytest.mark.parametrize("architecture", [*tiny.FAST, *tiny.STOCK])
def test_logprobs_and_gradient_match_a_naive_loop(fit, tmp_path, architecture):
    model = tiny.save(tmp_path / "model", architecture)
    run = fit(SGD, KEEP_ALL, "--model.kl_coef 0.3 --model.sampling.temperature 0.7", model=model)
    assert (run.cli.model.policy.stock_reason is None) == (architecture in tiny.FAST)
    assert len({record["turns"][0]["start"] for record in run.rollouts(1)}) > 1, "prompts must differ in length"
    check_second_step(run, model, 0.3, 0.7)
    assert naive.largest_gap(naive.load(model), run.rollouts(1), 0.7) > 0.02, "stale weights must be noticeable"


@pytest.mark.parametrize("architecture", ["llama", "mistral", "gpt2", "lfm2"])
def test_a_two_turn_episode_trains_both_turns_and_no_observation(fit, tmp_path, architecture):
    model = tiny.save(tmp_path / "model", architecture)
    run = fit(SGD, KEEP_ALL, QUICK, "--data.task.options.turns 2 --model.tokens_per_pack 200", model=model)
    check_second_step(run, model)
    for record in run.rollouts():
        first, second = (range(turn["start"], turn["end"]) for turn in record["turns"])
        assert [place for place, trained in enumerate(record["trained"]) if trained] == [*first, *second]
        assert [message["role"] for message in record["messages"]] == ["user", "assistant", "user", "assistant"]


@pytest.mark.parametrize("one_token_tags", [False, True])
@pytest.mark.parametrize("fast_path", [True, False])
def test_trained_thinking_is_scored_with_the_budgets_bias(fit, tmp_path, one_token_tags, fast_path):
    model = tiny.save(tmp_path / "model", one_token_tags=one_token_tags)
    flags = "--model.thinking.min_tokens 5 --model.thinking.max_tokens 16 --model.sampling.max_new_tokens 26"
    flags += f" --model.kl_coef 0.3 --model.sampling.temperature 0.8 --model.fast_path {fast_path}"
    run = fit(SGD, KEEP_ALL, QUICK, flags, model=model)
    tokenizer = tiny.tokenizer(one_token_tags)
    check_second_step(run, model, 0.3, 0.8, (tokenizer, 5, 16, (tokenizer.convert_tokens_to_ids("<|stop|>"),)))


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize("tokens_per_pack", [1, 120, 10_000])
def test_micro_batches_give_one_gradient(fit, llama, tokens_per_pack, fast_path):
    flags = (
        f"--model.tokens_per_pack {tokens_per_pack} --model.fast_path {fast_path} --model.sampling.max_new_tokens 40"
    )
    run = fit(SGD, KEEP_ALL, QUICK, flags)
    assert len({sum(record["trained"]) for record in run.rollouts(1)}) > 1, "episodes must differ in length"
    check_second_step(run, llama)


@pytest.mark.parametrize("reward", ["some_flat", "some_missing"])
def test_flat_groups_and_missing_rewards_leave_the_gradient_right(fit, llama, reward):
    run = fit(SGD, KEEP_ALL, QUICK, f"--data.task.options.reward {reward} --data.prompts_per_step 6")
    check_second_step(run, llama)
    assert 0 < run.column("train/flat_groups" if reward == "some_flat" else "train/verifier_failures")[1] < 1


@pytest.mark.parametrize("advantage", ["BatchCentred", "RawReward"])
def test_reinforce_matches_a_naive_loop_with_groups_of_one(fit, llama, advantage):
    flags = f"--model.advantage {advantage} --model.group_size 1 --data.prompts_per_step 6 --model.kl_coef 0.5"
    run = fit(SGD, KEEP_ALL, QUICK, REINFORCE, flags)
    policy, baseline = naive.load(llama, run.weights(1)), advantage == "BatchCentred"
    expected = naive.reinforce_gradient(policy, naive.load(llama), run.rollouts(1), 0.5, baseline)
    assert_close(run.gradient(1), expected, atol=1e-4)


def test_a_second_update_clips_the_ratio_against_the_first_pass(fit, llama):
    once, twice = (fit(SGD, f"--trainer.max_steps 1 --model.updates_per_step {n}") for n in (1, 2))
    assert twice.cli.trainer.global_step == 1
    start, policy, losses, clipped = naive.load(llama), naive.load(llama, once.weights()), [], 0
    for record in twice.rollouts():
        ratio = (naive.trained_logprobs(policy, record) - naive.trained_logprobs(start, record).detach()).exp()
        stopped = ratio > 1.2 if record["advantage"] > 0 else ratio < 0.8
        losses.append((-record["advantage"] * ratio * ~stopped).mean())
        clipped += stopped.sum()
    assert clipped
    change = {name: (weight - twice.weights()[name]) / runs.RATE for name, weight in once.weights().items()}
    assert_close(change, naive.gradient(policy, torch.stack(losses).mean()))


def test_a_step_with_nothing_to_learn_still_counts(fit, llama):
    run = fit("--data.task.options.reward flat --model.learning_rate 0.1 --model.group_size 8")
    assert run.column("train/grad_norm") == [0, 0]
    assert {record["advantage"] for record in run.rollouts()} == {0}
    assert_close(run.weights(), dict(naive.load(llama).named_parameters()), atol=0)


def test_a_verifier_that_always_fails_stops_the_run(fit):
    with pytest.raises(RunError, match="failed on every answer for 3 steps: it broke"):
        fit("--data.task.options.reward missing --trainer.max_steps 5")


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize(("architecture", "options"), [("gpt2", {}), ("llama", {"attention_dropout": 0.1})])
def test_dropout_is_off_so_kl_starts_at_zero(fit, tmp_path, architecture, options, precision):
    model = tiny.save(tmp_path / "model", architecture, **options)
    run = fit(f"--model.kl_coef 0.1 --model.learning_rate 1e-3 --trainer.precision {precision}", model=model)
    first, second = run.column("train/kl")
    assert first == 0 < second


def test_small_updates_under_bf16_move_every_weight_after_a_no_grad_pass(fit, llama):
    run = fit(REINFORCE, "--trainer.precision bf16-mixed --model.learning_rate 1e-6 --model.kl_coef 0.1")
    for name, before in naive.load(llama).named_parameters():
        assert (run.weights()[name] != before).float().mean() > 0.9, name


def test_accumulation_is_a_larger_step(fit):
    plain = fit(SGD, "--data.prompts_per_step 4")
    accumulated = fit(SGD, "--data.prompts_per_step 2 --trainer.accumulate_grad_batches 2")
    assert accumulated.rollouts() == plain.rollouts()
    assert len(plain.rollouts()) == 2 * 4 * 4
    assert_close(accumulated.weights(), plain.weights(), atol=0)


def test_gradients_are_clipped_by_norm_or_value(fit):
    run = fit(SGD, KEEP_ALL, "--trainer.gradient_clip_val 0.1")
    assert torch.nn.utils.get_total_norm(run.gradient(1).values()) == pytest.approx(0.1, rel=1e-3)
    assert run.column("train/grad_norm")[1] > 0.2
    run = fit(SGD, KEEP_ALL, "--trainer.gradient_clip_val 0.01 --trainer.gradient_clip_algorithm value")
    assert max(gradient.abs().max() for gradient in run.gradient(1).values()) == pytest.approx(0.01, rel=1e-3)


def test_the_rate_warms_up_and_decays(fit):
    run = fit("--trainer.max_steps 5 --model.warmup_steps 2 --model.rate_schedule cosine --model.learning_rate 1e-3")
    assert run.column("train/learning_rate") == pytest.approx([5e-4, 1e-3, 1e-3, 7.5e-4, 2.5e-4])


@pytest.mark.parametrize("flags", ["--model.lora.rank 8", "--model.lora.rank 8 --model.quantization 4bit"])
def test_an_adapter_learns(fit, tmp_path, flags):
    model = tiny.save(tmp_path / "model", hidden_size=64, head_dim=16)
    settings = "--data.task.options.reward letters --model.sampling.max_new_tokens 6 --model.group_size 8"
    run = fit(flags, settings, "--model.learning_rate 0.01 --trainer.max_steps 30 --model.kl_coef 0.001", model=model)
    rewards = run.column("train/reward")
    assert statistics.mean(rewards[-3:]) > statistics.mean(rewards[:3]) + 0.3


def test_kl_0_loads_no_reference(fit):
    run = fit()
    assert run.cli.model.policy.reference is None
    assert not run.column("train/kl")


def test_the_sampling_copy_is_made_once_a_step_and_freed_before_the_backward_pass(fit, monkeypatch):
    copies, make, score = [], Policy.sampling_copy, Policy.forward

    def watched_copy(self):
        model = make(self)
        copies.append([weakref.ref(module) for module in model.modules()])
        return model

    def watched_score(self, pack, **options):
        assert not any(module() for module in copies[-1])
        return score(self, pack, **options)

    monkeypatch.setattr(Policy, "sampling_copy", watched_copy)
    monkeypatch.setattr(Policy, "forward", watched_score)
    fit("--trainer.limit_val_batches 0 --model.sampling.batch_size 4")
    assert len(copies) == 2


def test_a_sustained_gap_stops_the_run(fit, monkeypatch):
    score = Policy.forward
    monkeypatch.setattr(Policy, "forward", lambda self, pack, **_: [values - 0.1 for values in score(self, pack)])
    with pytest.raises(RunError, match=r"logprob_gap was above 0\.02 for 3 steps"):
        fit("--trainer.max_steps 4")


@pytest.mark.parametrize(
    ("architecture", "flags"),
    [
        ("qwen3_moe", "--trainer.precision bf16-mixed"),
        ("qwen3_next", "--trainer.precision bf16-mixed"),
        ("llama", "--trainer.precision 16-mixed"),
        ("llama", "--trainer.precision bf16-mixed --model.sampling.temperature 0.1"),
        ("llama", "--trainer.precision bf16-mixed --model.lora.rank 4 --model.quantization 4bit"),
        ("llama", "--model.sampling.top_p 0.5 --model.sampling.top_k 20"),
    ],
)
def test_the_gap_does_not_stop_a_healthy_run(fit, tmp_path, architecture, flags):
    model = tiny.save(tmp_path / "model", architecture)
    run = fit(flags, QUICK, "--trainer.max_steps 4 --model.kl_coef 0.1", model=model)
    assert max(run.column("train/logprob_gap")) < run.cli.model.guards.gap_limit / 3


@pytest.mark.parametrize(
    ("method", "advice"),
    [("sampling_copy", "sampling.*model.sampling.batch_size"), ("forward", "training.*model.tokens_per_pack")],
)
def test_running_out_of_memory_names_the_settings_to_lower(fit, monkeypatch, method, advice):
    monkeypatch.setattr(Policy, method, lambda *args, **options: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(RunError, match=f"Out of memory while {advice}"):
        fit()
