import json
import re

import pytest

from rlmodules import make_task
from rlmodules.errors import ConfigError
from rlmodules.tasks.games import TicTacToe
from rlmodules.tasks.games.records import load_records
from tests.runs import ROOT

WON = {"moves": [5, 1, 3, 2, 7], "result": "first"}


def tries(*entries):
    keys = "Player", "Row", "Column", "Outcome"
    return [dict(zip(keys, (*entry, "Valid"), strict=False)) for entry in entries]


BENCHMARK = tries((1, 1, 1), (2, 1, 1, "Already Taken"), (2, -1, -1, "Invalid Format"), (2, 2, 1), (1, 1, 2), (2, 3, 2))


def load(path):
    return [("".join(record.moves), record.result) for record in load_records(TicTacToe(), str(path))]


def test_every_layout_loads_from_a_folder(tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "a.json").write_text(json.dumps(WON, indent=1), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "b.JSON").write_text(json.dumps({"named": {"Moves": ["1", 2.0], "Result": "Unfinished"}}))
    (tmp_path / "c.jsonl").write_text('{"moves": [1, 2, 3, 5, 4, 6, 8, 7, 9]}\n\n{"moves": []}\n')
    named = {"a_b_winner1st_1": [*BENCHMARK, *tries((1, 1, 3))], "a_b_disqualified2nd_2": BENCHMARK[:3]}
    (tmp_path / "more/d.json").write_text(json.dumps(named))
    for other in "notes.txt", "._a.json":
        (tmp_path / other).write_text("no game")
    assert load(tmp_path) == [
        ("51327", "first"),
        ("12", "unfinished"),
        ("123546879", "draw"),
        ("", "unfinished"),
        ("14283", "first"),
        ("1", "unfinished"),
    ]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.ndjson"])
@pytest.mark.parametrize(("game", "loaded"), [(WON, ("51327", "first")), (BENCHMARK, ("1428", "unfinished"))])
def test_the_content_and_not_the_name_gives_the_layout(tmp_path, name, game, loaded):
    one = json.dumps(game).replace("Valid", "valid ")
    ones = one, f'{{"a":\n{one}}}', f'{{"a": {one}\n}}'
    for text, count in *((text, 1) for text in ones), (f"\ufeff{one}\n" * 2, 2), (f"[{one},\n{one}\n]", 2):
        (tmp_path / name).write_text(text)
        assert load(tmp_path) == [loaded] * count


def test_a_folders_test_file_is_not_trained_on(tmp_path):
    for name, moves in ("train", [5, 1, 3, 2]), ("test", [9, 8, 7, 6]):
        (tmp_path / f"{name}.json").write_text(json.dumps({"moves": moves}))
    splits = make_task("tictactoe", path=str(tmp_path), levels=[{}]).splits
    found = {s: {"".join(p.metadata["moves"]) for p in splits.distinct(0, s, 99)} for s in ("train", "test")}
    assert {"98", "987", "9876"} <= found["test"] and all(moves[:1] != "9" for moves in found["train"])


def test_the_sample_in_the_docs_loads(tmp_path):
    (tmp_path / "a.json").write_text(re.search(r"```json\n(.*?)```", (ROOT / "docs/games.md").read_text(), re.S)[1])
    assert load(tmp_path / "a.json") == [("51327", "first"), ("159", "unfinished")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([WON, {"moves": [5, 5]}], "game 2: move 2, '5', is not one of the legal moves"),
        ({"moves": [5, 1, 3, 2, 7, 9]}, "game 1: move 6 comes after the end"),
        (WON | {"result": "second"}, "game 1: its result is recorded as second, but replays as first"),
        (WON | {"result": "X"}, "game 1: Unknown result"),
        ({"moves": "5 1"}, 'game 1: a game is an object with a list of "moves"'),
        ([[5, 1]], 'game 1: a game is an object with a list of "moves"'),
        ({"a_draw_1": BENCHMARK}, "game a_draw_1: its result is recorded as draw, but replays as unfinished"),
        ({"a": tries((1, 1, 4))}, "game a: row 1, column 4 is not on the board"),
        ({"a": tries((1, 1, 1), (1, 1, 2))}, "game a: move 2 is by player 1, whose turn it is not"),
    ],
)
def test_a_faulty_game_is_named_with_its_file(tmp_path, content, message):
    (tmp_path / "bad.json").write_text(json.dumps(content))
    with pytest.raises(ConfigError, match=re.escape(f"bad.json, {message}")):
        load(tmp_path)


def test_a_path_without_games_is_refused(tmp_path):
    for path, message in (tmp_path / "none", "does not exist"), (tmp_path, "holds no recorded games"):
        with pytest.raises(ConfigError, match=message):
            load(path)
    (tmp_path / "cut.json").write_text('{"moves": [1,')
    with pytest.raises(ConfigError, match=r"cut\.json, line 1 is not valid JSON"):
        load(tmp_path)


def test_each_open_position_is_a_problem_once_and_play_goes_on_from_it(tmp_path):
    (tmp_path / "games.json").write_text(json.dumps([WON, {"moves": [3, 1, 5, 9]}]))
    task = make_task("tictactoe", path=str(tmp_path), levels=[{"side": "first"}, {}])
    assert ["".join(row["metadata"]["moves"]) for row in task.all_levels[0].rows] == ["", "51", "5132", "31", "3159"]
    assert len(task.all_levels[1].rows) == 8
    splits = [{p.question for p in task.splits.distinct(1, split, 99)} for split in ("train", "val", "test")]
    assert all(splits) and sum(map(len, splits)) == len(set().union(*splits)) == 8
    match = task.match(task.problem(0, 2))
    assert match.start().messages[0]["content"].endswith("O O X\n. X .\n. . .\nYou are X. Free: 4 6 7 8 9")
    assert match.step("7")[0].correct


@pytest.mark.parametrize("test_path", [False, True])
def test_the_opening_moves_always_train(tmp_path, test_path):
    games = [{"moves": [first, second]} for first in range(1, 10) for second in range(1, 10) if first != second]
    for name, part in ("train.json", games), ("test.json", games[::9]):
        (tmp_path / name).write_text(json.dumps(part))
    tests = str(tmp_path / "test.json") if test_path else None
    task = make_task("tictactoe", path=str(tmp_path / "train.json"), test_path=tests, levels=[{}])
    lengths = {s: [len(p.metadata["moves"]) for p in task.splits.distinct(0, s, 99)] for s in ("train", "val", "test")}
    assert sorted(lengths["train"])[:11] == [0, *[1] * 9, 2]
    assert set(lengths["val"]) == set(lengths["test"]) == {2}


def test_one_game_still_leaves_positions_to_evaluate_on(tmp_path):
    (tmp_path / "game.json").write_text(json.dumps({"moves": [1, 4, 2, 5, 3]}))
    task = make_task("tictactoe", path=str(tmp_path), levels=[{}])
    assert [len(task.splits.distinct(0, split, 99)) for split in ("train", "val", "test")] == [3, 1, 1]
