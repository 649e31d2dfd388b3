import json
from itertools import compress

import pytest

from tests import tiny


def test_the_three_formats_hold_the_same_episodes(fit):
    run = fit("--data.task.options.turns 2 --data.task.examples 1")
    records = run.rollouts(1)
    assert [record["group"] for record in records] == [0] * 4 + [1] * 4 + [2] * 4
    for record in records:
        assert record.keys() >= {"task", "level", "question", "metadata", "messages", "reward", "correct", "advantage"}
        assert len(record["token_ids"]) == len(record["logprobs"]) == len(record["trained"])
    readable = json.loads((run.path / "rollouts/step-000001.json").read_text())
    for entry, record in zip(readable, records, strict=True):
        assert [message.pop("turn") for message in entry["messages"]] == [0, 0, 0, 1, 1, 2]
        advantages = [message.pop("advantage") for message in entry["messages"][3::2]]
        assert advantages == [turn["advantage"] for turn in record["turns"]]
        assert entry.items() <= record.items()
    text = (run.path / "rollouts/step-000001.txt").read_text()
    assert (text.count("=== step 1, group"), text.count("\n[turn 2, assistant]")) == (3, 12)


def test_formats_and_steps_can_be_chosen(fit):
    run = fit("--callbacks.rollouts.formats [txt] --callbacks.rollouts.every_n_steps 2 --trainer.max_steps 3")
    assert sorted(path.name for path in (run.path / "rollouts").iterdir()) == ["step-000000.txt", "step-000002.txt"]


@pytest.mark.parametrize(("train", "prefill"), [("true", ""), ("false", ""), ("false", "--model.prefill <think>So")])
def test_spans_mark_the_text_of_thinking_forced_and_trained_tokens(fit, train, prefill):
    thinking = ["--model.thinking", f"{{min_tokens: 3, max_tokens: 5, train: {train}}}"]
    run = fit(thinking, prefill, "--model.sampling.max_new_tokens 20 --data.task.options.turns 2 --trainer.max_steps 1")

    def ascii_of(text):
        """A random model writes broken UTF-8, which decodes differently in pieces."""
        return "".join(filter(str.isascii, text))

    for record in run.rollouts():
        for turn, message in zip(record["turns"], record["messages"][-3::2], strict=True):
            part = slice(turn["start"], turn["end"])
            marked = {
                flag: "".join(span["text"] for span in turn["spans"] if span[flag])
                for flag in ("text", "thinking", "forced", "trained")
            }
            masks = {"trained": record["trained"][part], "forced": [p is None for p in record["logprobs"][part]]}
            for flag, mask in masks.items():
                expected = tiny.tokenizer().decode(list(compress(record["token_ids"][part], mask)))
                assert ascii_of(marked[flag]) == ascii_of(expected)
            assert marked["text"].startswith(message["content"])
            assert marked["thinking"] == "".join(message["content"].partition("</think>")[:2])
            assert marked["forced"]
