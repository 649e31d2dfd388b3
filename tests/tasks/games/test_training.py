"""Games through the whole loop, on a tiny model."""

import re
import statistics

import pytest
import torch

from rlmodules import make_task
from rlmodules.envs import Cue
from rlmodules.episodes import Episode, Turn
from rlmodules.objectives import GroupNormalised
from rlmodules.objectives.credit import assign_advantages
from tests import naive, tiny
from tests.runs import ROOT, SGD, assert_close

ONE_TOKEN = "--model.sampling.max_new_tokens 1 --model.group_size 6"
SETUPS = [(1, ""), (2, "--trainer.strategy fsdp")]


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    """A random model that mostly says 1, 2 or 3, so that games last."""
    folder, model = tmp_path_factory.mktemp("counter"), tiny.model("qwen2", max_position_embeddings=1024)
    with torch.no_grad():
        model.get_input_embeddings().weight[:, 0] = 30
        model.get_output_embeddings().weight[:, 0] = 0
        model.get_output_embeddings().weight[tiny.tokenizer().encode("123"), 0] = 1.4
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture
def nim(tmp_path_factory):
    plugin = tmp_path_factory.getbasetemp() / "nim.py"
    plugin.write_text(re.search(r"```python\n(.*?)```", (ROOT / "docs/games.md").read_text(), re.DOTALL)[1])
    return ["--plugins", str(plugin), "--data.task.name", "nim"]


def test_a_move_is_compared_with_the_same_players_moves_in_its_group():
    task = make_task("tictactoe", options={"opponent": "self"})
    problem, group = task.problem(0, 0), []
    for attempt, moves in enumerate(["14253", "142596", "123546879"]):  # X wins, O wins, a draw
        match = task.match(problem)
        outcome = match.start()
        episodes = [Episode(problem, 0, player=player, attempt=attempt) for player in (0, 1)]
        for move in moves:
            episode = episodes[outcome.player]
            episode.turns.append(Turn(len(episode.trained), len(episode.trained) + 1))
            episode.trained.append(True)
            outcome = match.step(move)
        assert not isinstance(outcome, Cue)
        for episode in episodes:
            episode.score = outcome[episode.player]
        group += episodes
    assign_advantages(GroupNormalised(), [group])

    def z(*row):
        return [(value - statistics.mean(row)) / (statistics.stdev(row) + 1e-4) for value in row]

    first = [z(0.49005, -0.49005, 0), z(0.495, -0.495, 0), *[z(0.5, -0.5, 0)] * 3]
    second = [z(-0.495, 0.49005, 0), z(-0.5, 0.495, 0), *[z(-0.5, 0.5, 0)] * 2]
    assert [len(episode.advantages) for episode in group] == [3, 2, 3, 3, 5, 4]
    for episode in group:
        expected = [row[episode.attempt] for row in (first, second)[episode.player]]
        assert episode.advantages == pytest.approx(expected[: len(episode.turns)])


@pytest.mark.parametrize("fast", [True, False])
def test_self_play_logs_the_logprobs_of_a_plain_forward_pass(fit, counter, nim, fast):
    flags = f"--model.fast_path {fast} --trainer.max_steps 1 --data.task.options.opponent self"
    run = fit(nim, ONE_TOKEN, flags, "--data.task.options.random_moves 1", model=counter)
    records = run.rollouts()
    assert [sum(record["player"] == player for record in records) for player in (0, 1)] == [18, 18]
    assert len({len(record["turns"]) for record in records}) > 2 and any(record["correct"] for record in records)
    assert naive.largest_gap(naive.load(counter), records) < 1e-3
    assert run.column("train/logprob_gap")[0] < 1e-4
    moves = sum(len(record["turns"]) for record in records)
    legal = moves - sum(record["reward"] == -2 for record in records)
    assert run.column("train/legal_moves")[0] / run.column("train/moves")[0] == pytest.approx(legal / moves)


def test_the_docs_game_trains_alike_on_one_process_and_under_fsdp(fit, counter, nim):
    levels = ["--data.task.levels", "[{opponent: random}, {opponent: self}]", "--data.prompts_per_step", "5"]
    one, two = (fit(nim, levels, SGD, ONE_TOKEN, flags, model=counter, ranks=ranks) for ranks, flags in SETUPS)
    assert {record["level"] for record in one.rollouts()} == {0, 1}
    assert [record["token_ids"] for record in two.rollouts()] == [record["token_ids"] for record in one.rollouts()]
    assert min(one.column("train/grad_norm")) > 0
    assert_close(two.weights(), one.weights(), atol=1e-4)
    for level in "", "/level_0", "/level_1":
        shares = [two.column(f"val/{name}{level}")[-1] for name in ("wins", "draws", "losses", "illegal")]
        assert sum(shares[:3]) == pytest.approx(1) and shares[3] <= shares[2]


def test_tictactoe_trains_from_its_config_and_recorded_games(fit, counter, tmp_path):
    (tmp_path / "games.json").write_text('[{"moves": [5, 9, 8, 7, 6]}, {"moves": [4, 5, 6, 7]}]')
    flags = f"--config {ROOT}/configs/tictactoe.yaml --trainer.max_steps 1 --data.prompts_per_step 2"
    run = fit(flags, f"--data.task.path {tmp_path}/games.json", model=counter)
    assert all("I take cell " in record["messages"][1]["content"] for record in run.rollouts())
    assert max(len(record["turns"]) for record in run.rollouts()) > 1
