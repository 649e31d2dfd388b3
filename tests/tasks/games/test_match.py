"""Games as tasks, played from Python."""

from collections import Counter
from random import Random

import pytest

from rlmodules import make_task
from rlmodules.envs import Cue
from rlmodules.errors import ConfigError
from rlmodules.tasks.check import check_task
from rlmodules.tasks.games import GAMES, TicTacToe
from rlmodules.tasks.source import TASKS


def begin(name="tictactoe", seed=0, prompt=None, **options):
    task = make_task(name, levels=[options], prompt=prompt)
    match = task.match(task.problem(0, 0), seed)
    return match, match.start()


def self_play(replies, **options):
    match, _ = begin(opponent="self", **options)
    return [match.step(reply) for reply in replies][-1]


def free(cue):
    return cue.messages[-1]["content"].rpartition("Free: ")[2].split()


def finish(match, outcome, choose=min):
    while isinstance(outcome, Cue):
        outcome = match.step(choose(free(outcome)))
    return outcome


def test_each_move_gets_its_discounted_and_normalised_return():
    winner, loser = self_play("14253").values()
    assert (winner.correct, winner.reward, winner.turn_rewards) == (True, 1, [0, 0, 1])
    assert winner.returns == pytest.approx([0.49005, 0.495, 0.5])
    assert (loser.correct, loser.reward, loser.returns) == (False, -1, pytest.approx([-0.495, -0.5]))
    counts = {"wins": 0, "wins_second": 0, "draws": 0, "losses": 1, "illegal": 0, "moves": 2, "legal_moves": 2}
    assert loser.metrics == counts and winner.metrics["wins_first"] == 1


def test_a_draw_keeps_the_rewards_of_its_moves():
    score = self_play("123546879", reward_options={"move": 0.5, "draw": 0.25, "gamma": 0.5})[1]
    assert (score.correct, score.metrics["draws"], score.terms) == (False, 1, {"game": 0.25, "moves": 2})
    assert score.turn_rewards == [0.5, 0.5, 0.5, 0.75]
    assert score.returns == [value / 2 for value in (0.96875, 0.9375, 0.875, 0.75)]


@pytest.mark.parametrize("turn", [0, 1, 2])
def test_an_illegal_move_loses_and_is_worse_for_every_move_than_playing_on_and_losing(turn):
    lost = self_play("142596")[0]
    match, _ = begin(opponent="self")
    for reply in "142596"[: 2 * turn]:
        match.step(reply)
    illegal = finish(match, match.step("7 or 8"))[0]
    assert lost.metrics["losses"] == illegal.metrics["losses"] == illegal.metrics["illegal"] == 1
    assert (illegal.metrics["moves"], illegal.metrics["legal_moves"]) == (turn + 1, turn)
    assert all(ours < theirs for ours, theirs in zip(illegal.returns, lost.returns, strict=False))


def test_an_illegal_move_in_self_play_hands_the_other_player_no_win():
    match, _ = begin(opponent="self", depth=9)
    cue = match.step("pass")
    assert cue.player == 1 and len(free(cue)) == 8
    scores = finish(match, cue)
    assert scores[0].reward == -2 and not scores[1].correct and scores[1].metrics["moves"] > 1


def test_running_out_of_context_loses_and_the_other_side_is_played_out():
    match, _ = begin(opponent="self")
    for reply in "1425":
        match.step(reply)
    scores = match.cut_short()
    assert (scores[0].reward, scores[0].metrics["illegal"], len(scores[0].returns)) == (-1, 0, 2)
    assert scores[1].reward == -1, "the first player had a win on the board"


def test_a_custom_prompt_wraps_the_position_of_each_player(tmp_path):
    (tmp_path / "framed.py").write_text("def prompt(question, examples, metadata):\n    return f'[{question}]'\n")
    match, first = begin(opponent="self", prompt=str(tmp_path / "framed.py"))
    cues = [first, match.step("<answer>9</answer> beats 8"), match.step("1")]
    assert [(cue.player, cue.messages[0]["content"]) for cue in cues] == [
        (0, "[. . .\n. . .\n. . .\nYou are X. Free: 1 2 3 4 5 6 7 8 9]"),
        (1, "[. . .\n. . .\n. . X\nYou are O. Free: 1 2 3 4 5 6 7 8]"),
        (0, "O . .\n. . .\n. . X\nYou are X. Free: 2 3 4 5 6 7 8"),
    ]


def test_the_opponents_moves_follow_the_seed():
    answers = [tuple(free(begin(side="first", seed=seed % 8)[0].step("5"))) for seed in range(16)]
    assert answers[:8] == answers[8:] and len(set(answers)) > 3


def test_a_random_player_wins_at_the_exact_rates_and_less_at_each_level():
    task, random, wins, games = make_task("tictactoe"), Random(0), Counter(), Counter()
    for level, count in enumerate([2000, 300, 300]):
        for index in range(count):
            match = task.match(task.problem(level, index), index)
            [(player, score)] = finish(match, match.start(), random.choice).items()
            games[level, player] += 1
            wins[level, player] += score.correct
    assert [wins[0, side] / games[0, side] for side in (0, 1)] == pytest.approx([0.585, 0.288], abs=0.05)
    assert 0 < wins[1, 0] / games[1, 0] < 0.2 and wins[2, 0] == wins[2, 1] == 0


@pytest.mark.parametrize("name", ["tictactoe", "connect_four"])
def test_levels_are_large_and_pass_the_check(name):
    task = make_task(name, examples=2)
    assert not check_task(task)
    assert len(task.splits.distinct(2, "val", 100)) == 100
    assert len(task.messages(task.problem(0, 0))) == 5


@pytest.mark.parametrize(("side", "length"), [("first", 4), ("second", 3)])
def test_random_moves_end_where_the_model_is_to_move(side, length):
    task = make_task("tictactoe", options={"side": side, "random_moves": 3})
    assert {len(task.problem(0, index).metadata["moves"]) for index in range(20)} == {length}


@pytest.fixture
def register(monkeypatch):
    for registry in GAMES, TASKS:
        monkeypatch.setattr(registry, "entries", dict(registry.entries))
    return lambda **attributes: GAMES.register("mine")(type("Mine", (TicTacToe,), attributes))


def test_a_game_that_lasts_too_long_is_a_draw(register):
    register(max_moves=4)
    [score] = finish(*begin("mine", side="first")).values()
    assert (score.metrics["draws"], score.metrics["moves"]) == (1, 2)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"start": lambda self: ["."] * 9}, "must be hashable"),
        ({"moves": lambda self, state: [1]}, "must be strings"),
        ({"moves": lambda self, state: ["left"]}, "move_pattern does not match its move 'left'"),
    ],
)
def test_a_faulty_game_is_refused_with_the_cause(register, attributes, message):
    register(**attributes)
    with pytest.raises(ConfigError, match=message):
        make_task("mine")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"oponent": "self"}, "Did you mean 'opponent'"),
        ({"colums": 5}, "Did you mean 'columns'"),
        ({"opponent": "minimax"}, "Choose from: perfect, random, search, self"),
        ({"opponent": "perfect"}, "at most 100,000 positions"),
        ({"opponent": "search", "depth": 20}, "Lower depth"),
        ({"opponent": "search", "depth": 0}, "from 1 to 20"),
        ({"depth": 4}, "depth goes with opponent search"),
        ({"opponent": "self", "side": "first"}, "both sides"),
        ({"side": "X"}, "Unknown side"),
        ({"rows": 10}, "from 2 to 9"),
        ({"reward_model": "winloss"}, "Did you mean 'win_loss'"),
        ({"reward_options": {"illegal": -0.5}}, "giving up would pay"),
        ({"reward_options": {"win": 3, "draw": 2, "loss": 1, "illegal": 1}}, "giving up would pay"),
        ({"reward_options": {"move": -0.1}}, "must not be negative"),
        ({"reward_options": {"gamma": "high"}}, "not a number"),
    ],
)
def test_wrong_options_are_refused_with_the_cause(options, message):
    with pytest.raises(ConfigError, match=message):
        make_task("connect_four", options=options)
