"""Two CPU processes against one."""

import gzip

import pytest
import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from peft import AutoPeftModelForCausalLM

from tests import forks, naive, runs, tiny
from tests.runs import KEEP_ALL, SGD, assert_close

INSPECT = "--trainer.callbacks+ scripted.Inspect"
REINFORCE = f"--config {runs.ROOT}/configs/algorithm/reinforce.yaml"
ADAM = "--model.learning_rate 0.003 --model.kl_coef 0.1 --model.optimizer_options.eps 1e-4"
"""Adam with its default eps would magnify rounding errors."""


def assert_same_episodes(run, expected):
    for ours, theirs in zip(run.rollouts(), expected.rollouts(), strict=True):
        assert [ours[key] for key in ("step", "group", "token_ids", "reward")] == [
            theirs[key] for key in ("step", "group", "token_ids", "reward")
        ]


def reports(run):
    return [torch.load(path) for path in sorted(run.path.glob("rank*.pt"))]


@pytest.mark.parametrize(
    "flags",
    [
        "--trainer.strategy fsdp --model.kl_coef 0.3 --model.tokens_per_pack 100 --trainer.gradient_clip_val 0.5",
        f"--trainer.strategy ddp {REINFORCE} --model.kl_coef 0.3 --model.learning_rate 0.05",
        "--model.fast_path false --model.gradient_checkpointing true --data.task.options {reward:some_flat,turns:2}",
    ],
)
def test_two_ranks_with_three_problems_match_one_process(fit, flags):
    flags = [word.replace(":", ": ") for word in flags.split()], "--trainer.max_steps 3 --data.eval_batch_size 2"
    one, two = (fit(SGD, KEEP_ALL, *flags, ranks=ranks) for ranks in (1, 2))
    assert_same_episodes(two, one)
    for form in "json", "txt":  # of the first step, whose weights are the same
        assert len({(run.path / f"rollouts/step-000000.{form}").read_text() for run in (one, two)}) == 1
    for step in 1, 2:
        assert_close(two.gradient(step), one.gradient(step))
    for ours, theirs in zip(two.untimed_rows(), one.untimed_rows(), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)


def test_a_rank_with_only_flat_groups_does_not_hang(fit):
    flags = SGD, "--data.task.options.reward some_flat --data.prompts_per_step 2 --trainer.max_steps 5"
    one, two = (fit(*flags, ranks=ranks) for ranks in (1, 2))
    assert 0.5 in two.column("train/flat_groups")
    assert_close(two.weights(), one.weights())


@pytest.mark.parametrize("lora", ["", "--model.lora.rank 4"])
def test_checkpoints_move_between_one_rank_and_two(fit, lora):
    flags = ADAM, lora, INSPECT, "--ckpt_path last --callbacks.export.merge true"
    unbroken = fit(*flags, "--trainer.max_steps 4")
    folder = fit(*flags, "--trainer.max_steps 1").path
    sharded = fit(*flags, "--trainer.max_steps 3", folder=folder, ranks=2)

    assert (folder / "checkpoints/last.ckpt").is_dir()
    (whole,) = reports(unbroken)
    final = naive.load(folder / "final/merged" if lora else folder / "final")
    expected = torch.cat([naive.trained_logprobs(final, record) for record in sharded.rollouts(2)])
    for report in reports(sharded):
        for part in "optimiser", "weights", "reference":
            assert report[part] == pytest.approx(whole[part] / 2, rel=0.05)
        torch.testing.assert_close(report["logprobs"], expected, atol=1e-4, rtol=0)

    resumed = fit(*flags, "--trainer.max_steps 4", folder=folder)
    assert_same_episodes(resumed, unbroken)
    assert_close(resumed.weights(), unbroken.weights())


def test_a_signal_to_one_rank_saves_both_and_the_run_resumes_exactly(fit, llama, tmp_path):
    flags = ADAM, "--trainer.max_steps 3 --trainer.precision bf16-mixed --ckpt_path last"
    signal = "--trainer.callbacks+ scripted.Break --trainer.callbacks.step 0 --trainer.callbacks.rank 1"
    args = runs.arguments(
        llama, tmp_path / "run", [*flags, signal, "--trainer.callbacks.send SIGTERM --trainer.devices 2"]
    )
    assert "Stopped by SIGTERM after 1 steps" in runs.finish(runs.start(args), code=None)
    resumed, unbroken = fit(*flags, folder=tmp_path / "run", ranks=2), fit(*flags, ranks=2)
    assert resumed.rollouts() == unbroken.rollouts()
    assert resumed.column("train/kl")[0] == 0
    assert_close(resumed.weights(), unbroken.weights(), atol=0)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_qlora_on_two_ranks_matches_one(fit, tmp_path, precision):
    model = tiny.save(tmp_path / "model", hidden_size=64, head_dim=16)
    flags = SGD, f"--model.lora.rank 4 --model.quantization 4bit --model.kl_coef 0.1 --trainer.precision {precision}"
    one, two = (fit(*flags, "--trainer.max_steps 1", model=model, ranks=ranks) for ranks in (1, 2))
    assert_same_episodes(two, one)
    assert_close(two.weights(), one.weights(), atol=1e-5 if precision == "32-true" else 1e-3)
    saved = AutoPeftModelForCausalLM.from_pretrained(two.path / "final").base_model.model
    assert_close({name: saved.get_parameter(name) for name in two.weights()}, two.weights(), atol=0)


@pytest.mark.parametrize(("rank", "signal"), [(0, "null"), (1, "null"), (0, "SIGKILL")])
def test_a_failure_on_one_rank_ends_all(llama, tmp_path, rank, signal):
    crash = f"--trainer.callbacks+ scripted.BreakOnNCCL --trainer.callbacks.step 1 --trainer.callbacks.rank {rank}"
    args = runs.arguments(llama, tmp_path, [crash, f"--trainer.callbacks.send {signal} --trainer.devices 2"])
    output = forks.run(runs.MAIN, *args, code=None)
    assert runs.Folder(tmp_path).rollouts(0)
    assert ("Crash" in output) == (signal == "null")
    assert "Left waiting" not in output


def test_a_slow_rank_outlives_a_normal_end_of_the_first(llama, tmp_path):
    flags = "--trainer.callbacks+ scripted.Linger --trainer.devices 2"
    assert "Lingered" in forks.run(runs.MAIN, *runs.arguments(llama, tmp_path, [flags], "validate"))


def test_the_8_bit_optimiser_is_refused_with_the_reason(llama, tmp_path):
    args = runs.arguments(llama, tmp_path, ["--trainer.devices 2 --model.optimizer bitsandbytes.optim.AdamW8bit"])
    assert "cannot update sharded weights" in forks.run(runs.MAIN, *args, ranks=2, code=2)


def test_two_torchrun_nodes_finish_a_run_and_write_out_the_files_left_open(fit, llama, tmp_path):
    port = find_free_network_port()
    torchrun = f"-m torch.distributed.run --nnodes 2 --nproc-per-node 1 --master-addr 127.0.0.1 --master-port {port}"
    args = runs.arguments(llama, None, [SGD, "--trainer.num_nodes 2 --trainer.callbacks+ scripted.Unclosed"])
    nodes = [runs.start(args, [*torchrun.split(), f"--node-rank={node}"], cwd=tmp_path) for node in (0, 1)]
    for node in reversed(nodes):  # if the second fails, torchrun keeps the first waiting for minutes
        runs.finish(node)
    (folder,) = (tmp_path / "runs").iterdir()
    assert_close(runs.Folder(folder).weights(), fit(SGD).weights())
    assert [(tmp_path / f"rank{rank}.log").read_text() for rank in (0, 1)] == ["1\n2\n"] * 2
    assert [gzip.decompress((tmp_path / f"rank{rank}.gz").read_bytes()) for rank in (0, 1)] == [b"step step "] * 2
