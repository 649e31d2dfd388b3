"""Every task family trains, with and without thinking, in full and with LoRA, on one process and on two."""

import sys
from pathlib import Path

import pytest

from tests import forks, runs, tiny
from tests.sandboxed import OBSTACLE
from tests.scripted import noise

# The prefills make a random model run a command or open with a legal move, so that it gets a second turn.
FAMILIES = {
    "single_turn": [],
    "terminal": ["--data.task.terminal true --data.task.max_turns 2", ["--model.prefill", "<command>ls</command>"]],
    "game": ["--data.task.name tictactoe --data.task.options.side first", ["--model.prefill", "I take 5 "]],
}
THINKING = {"plain": "", "thinking": "--model.thinking.min_tokens 2 --model.thinking.max_tokens 3"}
WEIGHTS = {"full": "", "lora": "--model.lora.rank 2"}
SHARED = (
    "--model.group_size 2 --data.prompts_per_step 2 --model.kl_coef 0.1 --model.learning_rate 0.01",
    "--model.sampling.max_new_tokens 14 --trainer.limit_val_batches 0 --callbacks.export null",
    ["--data.task.rewards", "{tests.test_combinations.luck: 1}"],
)
CASES = [  # any two choices meet in one of them
    ("single_turn", "plain", "full"),
    ("single_turn", "thinking", "lora"),
    ("terminal", "plain", "lora"),
    ("terminal", "thinking", "full"),
    ("game", "plain", "full"),
    ("game", "thinking", "lora"),
]


def luck(episode):
    return noise("".join(episode.replies))


def train(root, case, ranks):
    family, thinking, weights = case
    flags = *SHARED, *FAMILIES[family], THINKING[thinking], WEIGHTS[weights], f"--trainer.devices {ranks}"
    runs.in_process(runs.arguments(str(root / "model"), folder(root, case, ranks), flags))


def folder(root, case, ranks):
    return root / "-".join([*case, str(ranks)])


@pytest.mark.long
def test_each_trains_two_steps_alike_on_one_process_and_on_two(tmp_path, subtests):
    tiny.save(tmp_path / "model", max_position_embeddings=1024)
    forks.run(__file__, tmp_path, ranks=2)  # one pair of processes makes all the runs of two ranks
    for case in CASES:
        with subtests.test("-".join(case)):
            if OBSTACLE and "terminal" in case:
                pytest.skip(OBSTACLE)
            compare(tmp_path, case)


def compare(root, case):
    train(root, case, ranks=1)
    one, two = (runs.Folder(folder(root, case, ranks)) for ranks in (1, 2))
    assert (two.path / "checkpoints/last.ckpt").is_dir(), "two ranks write shards"
    assert [record["token_ids"] for record in two.rollouts(0)] == [record["token_ids"] for record in one.rollouts(0)]
    assert two.column("train/grad_norm")[0] == pytest.approx(one.column("train/grad_norm")[0], rel=1e-3)
    for run in one, two:
        assert run.column("step") == [0, 1] and max(run.column("train/logprob_gap")) < 1e-4
        assert min(run.column("train/grad_norm")) > 0 and run.column("train/kl")[1] > 1e-6, "the weights moved"
        assert (max(run.column("train/turns")) > 1) == ("single_turn" not in case)
        assert (min(run.column("train/thinking_tokens")) >= 2) == ("thinking" in case)
        assert all(("lora" in name) == ("lora" in case) for name in run.weights())
        if "terminal" in case:
            assert all("verifier.py" in record["messages"][-2]["content"] for record in run.rollouts())
            assert (run.column("train/commands"), run.column("train/failed_commands")) == ([2, 2], [0, 0])


if __name__ == "__main__":
    for case in CASES:
        if not (OBSTACLE and "terminal" in case):
            train(Path(sys.argv[1]), case, ranks=2)
