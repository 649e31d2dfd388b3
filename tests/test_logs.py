import json
from fractions import Fraction

import numpy as np
import pytest

from rlmodules.episodes import Score
from rlmodules.logs import LEFT_OUT, as_json, as_txt, joined
from tests.logged import as_jsonl, episode


def strict(text):
    return json.loads(text.encode(), parse_constant=pytest.fail)


@pytest.mark.parametrize("form", ["jsonl", "json", "txt"])
def test_the_shares_of_ranks_join_into_the_log_of_the_whole_step(form):
    write = {"jsonl": as_jsonl, "json": as_json, "txt": as_txt}[form]
    episodes = [episode("\n]\n[\n", metadata={"a": [[1], [2]]}, group=group) for group in (0, 0, 1, 2, 2)]
    assert joined(form, [write(3, episodes[:2]), write(3, episodes[2:3]), write(3, episodes[3:])]) == write(3, episodes)


def test_every_format_has_turn_numbers_and_what_each_turn_earned():
    score = Score(True, 1.0, metrics={"wins": np.float32(1)}, turn_rewards=[0, np.float32(1)], returns=[0.5, 1])
    episodes = [episode("a1", "b2", score=score, player=1, attempt=3)]
    line, [entry] = strict(as_jsonl(7, episodes)), strict(as_json(7, episodes))
    for record, turns in (line, line["turns"]), (entry, entry["messages"][1::2]):
        assert (record["step"], record["player"], record["attempt"], record["metrics"]) == (7, 1, 3, {"wins": 1})
        figures = [[turn[name] for name in ("turn", "reward", "return", "advantage")] for turn in turns]
        assert figures == [[1, 0, 0.5, -0.5], [2, 1, 1, 0.5]]
    assert as_txt(7, episodes).splitlines()[3:] == [
        "--- attempt 3, player 1: correct, reward 1.0, advantage +0.000, wins 1",
        "[turn 1, assistant] reward +0.000, return +0.500, advantage -0.500",
        "    a1",
        "[turn 1, user]",
        "    cue 1",
        "[turn 2, assistant] reward +1.000, return +1.000, advantage +0.500",
        "    b2",
    ]


def test_any_metadata_is_strict_json_and_large_entries_are_left_out():
    loop = []
    loop.append(loop)
    cases = {
        "keys": ({(0, 1): {3, 1}, 2: None}, {"(0, 1)": [1, 3], "2": None}),
        "numpy": ([np.arange(2), np.bool_(True), np.float32(0.5), np.int8(3)], [[0, 1], True, 0.5, 3]),
        "floats": ((float("nan"), np.float64("-inf"), 0.25), ["nan", "-inf", 0.25]),
        "objects": ([Fraction(1, 3), b"x", "\ud800"], ["1/3", "b'x'", "\ud800"]),
        "tests": ([{"input": "1 2\n" * 100}] * 10**5, LEFT_OUT),
        "array": (np.zeros((1000, 1000)), LEFT_OUT),
        "integer": (10**6000, LEFT_OUT),
        "loop": (loop, LEFT_OUT),
    }
    episodes = [episode("a", metadata={name: given for name, (given, _) in cases.items()})]
    for record in strict(as_jsonl(0, episodes)), strict(as_json(0, episodes))[0]:
        assert record["metadata"] == {name: logged for name, (_, logged) in cases.items()}
    assert len(as_jsonl(0, [episode("a", metadata=dict.fromkeys(range(10**5)))])) < 3000


def test_model_output_stays_text():
    reply = "\x1b[2J\x9b\r\u202e\udc80\n--- correct"
    episodes = [episode(reply, score=Score(reward=None, error=reply))]
    for text in as_txt(0, episodes), as_json(0, episodes), as_jsonl(0, episodes):
        assert text.replace("\n", "").isprintable() and "\n--- correct" not in text
    assert strict(as_json(0, episodes))[0]["messages"][1]["content"] == reply


def test_a_whole_turn_after_which_the_context_was_full_keeps_its_marks():
    full = episode("ab~cd")
    full.turns[0].truncated = True
    [turn] = strict(as_jsonl(0, [full]))["turns"]
    assert [(span["text"], span["forced"]) for span in turn["spans"]] == [("ab", False), ("~", True), ("cd$", False)]
