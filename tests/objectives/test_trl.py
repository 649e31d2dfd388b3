"""Each update of a real run against TRL's own advantage and loss code, on the same episodes and weights."""

from collections import defaultdict
from itertools import groupby

import pytest

from rlmodules.module import ReinforcementModule
from tests import naive, runs, tiny
from tests.runs import SGD, assert_close

trl = pytest.importorskip("trl")
datasets = pytest.importorskip("datasets")

UPDATES, BETA, TEMPERATURE, GROUP, LIMIT = 3, 0.3, 0.8, 4, 40


@pytest.fixture
def ours(fit, monkeypatch):
    """The second step of a run: its episodes, its metrics, and each update's weights, gradient and loss."""
    updates, losses, clip = defaultdict(list), [], ReinforcementModule.on_before_optimizer_step

    def watch(self, optimizer):
        trained = self.policy.trained_parameters().items()
        weights, gradient = {n: p.detach().clone() for n, p in trained}, {n: p.grad.clone() for n, p in trained}
        updates[self.global_step].append((weights, gradient, sum(losses)))
        losses.clear()
        clip(self, optimizer)

    monkeypatch.setattr(ReinforcementModule, "on_before_optimizer_step", watch)
    monkeypatch.setattr(ReinforcementModule, "on_before_backward", lambda self, loss: losses.append(loss.item()))

    def run(overlay, flags):
        run = fit(
            SGD,
            runs.algorithm(overlay),
            f"--model.updates_per_step {UPDATES} --model.kl_coef {BETA} --model.sampling.temperature {TEMPERATURE}",
            f"--model.sampling.max_new_tokens {LIMIT} --model.tokens_per_pack 150 --trainer.limit_val_batches 0",
            flags,
        )
        assert len({sum(record["trained"]) for record in run.rollouts(1)}) > 1, "episodes must differ in length"
        return run.rollouts(1), next(row for row in run.rows() if row["step"] == 1), updates[1]

    return run


def theirs(kind, options, model, records, updates, folder):
    """TRL's loss and gradient at each update's weights, and its metrics. Only its generation is replaced."""
    config = getattr(trl, f"{kind}Config")(
        output_dir=folder,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        report_to="none",
        per_device_train_batch_size=len(records),
        num_generations=GROUP,
        num_iterations=UPDATES,
        max_completion_length=LIMIT,
        temperature=TEMPERATURE,
        **{"beta": BETA} | options,
    )
    rows = [{"prompt": "unused"} for _ in records]
    trainer = getattr(trl, f"{kind}Trainer")(
        model,
        lambda **_: [record["reward"] for record in records],
        config,
        datasets.Dataset.from_list(rows),
        processing_class=tiny.tokenizer(),
    )
    prompts = [record["token_ids"][: record["turns"][0]["start"]] for record in records]
    completions = [record["token_ids"][record["turns"][0]["start"] :] for record in records]
    texts = [""] * len(records)
    generated = (
        (prompts, completions, None, texts, None, None, {}, None) if kind == "GRPO" else (prompts, completions, texts)
    )
    trainer._generate = lambda _: generated
    trainer.current_gradient_accumulation_steps = 1
    trainer.model.train()
    batch, results = None, []
    for weights, _, _ in updates:
        trainer.model.load_state_dict(weights, strict=False)
        batch = batch or trainer._generate_and_score_completions(rows)
        loss = trainer._compute_loss(trainer.model, batch)
        results.append((naive.gradient(trainer.model, loss), loss.item()))
    return results, trainer._metrics["train"]


@pytest.mark.parametrize(
    ("overlay", "flags", "options"),
    [
        ("grpo", "", {"loss_type": "grpo"}),
        ("grpo", "--model.kl_coef 0 --model.entropy_coef 0.2", {"loss_type": "grpo", "beta": 0, "entropy_coef": 0.2}),
        ("dr_grpo", "--model.learning_rate 1", {"loss_type": "dr_grpo", "scale_rewards": "none"}),
        (
            "dapo",
            "--data.task.options.reward some_flat --data.shaping null",
            {"loss_type": "dapo", "epsilon_high": 0.28},
        ),
        (
            "gspo",
            "",
            {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 3e-4, "epsilon_high": 4e-4},
        ),
        ("cispo", "--model.loss.max_weight 1.3", {"loss_type": "cispo", "epsilon_high": 1.3}),
    ],
)
def test_loss_and_gradient_match_grpo_trainer_on_and_off_policy(ours, llama, tmp_path, overlay, flags, options):
    records, metrics, updates = ours(overlay, flags)
    if overlay == "dapo":  # TRL does not drop flat groups
        groups = [list(group) for _, group in groupby(records, key=lambda record: record["group"])]
        records = [record for group in groups if len({r["reward"] for r in group}) > 1 for record in group]
        assert 0 < metrics["train/flat_groups"] < 1
    results, their_metrics = theirs("GRPO", options, llama, records, updates, tmp_path)
    for (_, gradient, loss), (their_gradient, their_loss) in zip(updates, results, strict=True):
        assert_close(gradient, their_gradient)
        assert loss == pytest.approx(their_loss, abs=1e-5)
    assert metrics["train/loss"] == pytest.approx(results[0][1], abs=1e-5)
    assert metrics["train/clip_fraction"] > 0.01
    if overlay in ("grpo", "dr_grpo", "dapo"):
        assert metrics["train/clip_fraction"] == pytest.approx(sum(their_metrics["clip_ratio/region_mean"]) / UPDATES)


def test_rloo_has_rloo_trainers_gradient_on_policy(ours, llama, tmp_path):
    records, _, updates = ours("rloo", "--model.learning_rate 0.002")
    results, _ = theirs("RLOO", {}, llama, records, updates[:1], tmp_path)
    assert_close(updates[0][1], results[0][0])


def test_an_unnormalised_sequence_ratio_has_rloo_trainers_gradient_off_policy_too(ours, llama, tmp_path):
    loss = "--model.loss SequenceRatio --model.loss.normalise false --model.loss.clip 0.2 --model.loss.average sum"
    records, metrics, updates = ours("rloo", f"{loss} --model.learning_rate 0.002")
    results, _ = theirs("RLOO", {}, llama, records, updates, tmp_path)
    for (_, gradient, _), (their_gradient, _) in zip(updates, results, strict=True):
        assert_close(gradient, their_gradient)
    assert metrics["train/clip_fraction"] > 0.01
