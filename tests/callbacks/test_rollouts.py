import json

from callbacks.rollouts import as_json, as_txt
from rlmodules.episodes import Episode, Problem, Turn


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
        assert entry.items() <= record.items()
    text = (run.path / "rollouts/step-000001.txt").read_text()
    assert (text.count("=== step 1, group"), text.count("\n[turn 2, assistant]")) == (3, 12)


def test_formats_and_steps_can_be_chosen(fit):
    run = fit("--callbacks.rollouts.formats [txt] --callbacks.rollouts.every_n_steps 2 --trainer.max_steps 3")
    assert sorted(path.name for path in (run.path / "rollouts").iterdir()) == ["step-000000.txt", "step-000002.txt"]


def test_model_output_stays_text():
    reply = "\x1b[2J\x9b\r\u202e\n--- correct"
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": reply}]
    episode = Episode(Problem("task", 0, "Hi", None, {}), 0, messages, [Turn(0, 1)])
    for text in as_txt(0, [episode]), as_json(0, [episode]):
        assert text.replace("\n", "").isprintable() and "\n--- correct" not in text
    assert json.loads(as_json(0, [episode]))[0]["messages"][1]["content"] == reply
