"""The token streams that the rollout loop builds."""

import re

import pytest
import torch

from rlmodules import make_task
from rlmodules.errors import ConfigError
from rlmodules.policy import Sampling, Thinking, ThinkingBudget
from rlmodules.policy.attention import Layout
from rlmodules.policy.chat import Chat
from rlmodules.policy.loading import Pretrained
from rlmodules.rollout import Rollout
from tests import naive, tiny
from tests.runs import ROOM
from tests.sandboxed import needs_sandbox

BOTH_PATHS = pytest.mark.parametrize("path", ["--model.fast_path true", "--model.fast_path false"])
ONE_STEP = f"{ROOM} --trainer.max_steps 1 --trainer.limit_val_batches 0"
TOKENIZER = tiny.tokenizer()
END_IDS = TOKENIZER.convert_tokens_to_ids(["<|end|>", "<|stop|>"])


def streams(run):
    return [record["token_ids"] for record in run.rollouts()]


def test_draws_depend_on_the_seed_and_not_on_the_path_or_the_batch(fit):
    flags = f"{ONE_STEP} --data.task.options.turns 2 --data.seed 1"
    expected = streams(run := fit(flags))
    assert not all(turn["truncated"] for record in run.rollouts() for turn in record["turns"]), "a row leaves early"
    assert len(set(map(tuple, expected))) == len(expected)
    for other in "--model.fast_path false", "--model.sampling.batch_size 1", "--model.tokens_per_pack 16":
        assert streams(fit(flags, other)) == expected
    assert streams(fit(flags, "--seed_everything 1")) != expected


@pytest.mark.parametrize(("budget", "prefill"), [(4, ""), (4, "<think>"), (0, "<think>")])
def test_the_room_for_an_answer_is_what_the_forced_thinking_leaves(budget, prefill):
    pretrained = Pretrained(tiny.SMOLLM)
    steering = ThinkingBudget(pretrained.tokenizer, budget, budget)
    state, used = steering.start(prefill), 0
    while state.inside or not state.opened:
        state, used = steering.advance(state, steering.steer(state).forced or steering.ids["a"]), used + 1
    parts = make_task("countdown"), pretrained, Chat(pretrained.tokenizer, prefill=prefill)
    assert Rollout(*parts, Sampling(max_new_tokens=used + 1), Thinking(budget, budget)).answer_room == 1
    with pytest.raises(ConfigError, match="no room"):
        Rollout(*parts, Sampling(max_new_tokens=used), Thinking(budget, budget))


@needs_sandbox
def test_an_answer_must_fit_as_the_terminal_takes_it(llama):
    def check(terminal):
        task, pretrained = make_task("countdown", terminal=terminal), Pretrained(llama)
        problem = task.problem(0, 0)
        room = Sampling(max_new_tokens=len(TOKENIZER.tokenize(f"<answer>{problem.answer}</answer>")))
        Rollout(task, pretrained, Chat(TOKENIZER, thinking=False), room, None).check([problem])

    check(terminal=False)
    with pytest.raises(ConfigError, match="has reference answers of"):
        check(terminal=True)


@BOTH_PATHS
def test_either_end_id_stops_and_is_the_last_trained_token(fit, path):
    run = fit(path, ONE_STEP, "--model.group_size 16 --model.sampling.max_new_tokens 90 --model.sampling.temperature 9")
    endings = []
    for record in run.rollouts():
        (turn,) = record["turns"]
        *body, last = record["token_ids"][turn["start"] :]
        assert not set(body) & set(END_IDS)
        assert all(record["trained"][turn["start"] :])
        assert turn["truncated"] == (last not in END_IDS)
        assert not turn["truncated"] or len(body) + 1 == 90
        endings.append(last)
    assert set(END_IDS) < set(endings)
    assert run.column("train/truncations") == [pytest.approx(sum(last not in END_IDS for last in endings) / 48)]


@BOTH_PATHS
def test_the_models_generation_config_has_no_say(fit, llama, tmp_path, path):
    hidden = {"do_sample": True, "top_k": 2, "temperature": 0.1, "repetition_penalty": 5.0, "no_repeat_ngram_size": 1}
    run = fit(path, ONE_STEP, model=tiny.save(tmp_path / "model", generation=hidden))
    assert streams(run) == streams(fit(ONE_STEP))
    assert max(ranks(naive.load(llama), run)) > 50, "transformers' own default is top-k 50"


@BOTH_PATHS
def test_top_k_limits_the_draws_but_not_the_logged_logprobs(fit, llama, path):
    run = fit(path, ONE_STEP, "--model.sampling.top_k 3")
    assert set(ranks(naive.load(llama), run)) == {0, 1, 2}
    assert naive.largest_gap(naive.load(llama), run.rollouts()) < 1e-3


def ranks(model, run):
    for record in run.rollouts():
        ids = torch.tensor(record["token_ids"])
        logits = model(ids[None]).logits[0, :-1]
        yield from (logits > logits.gather(-1, ids[1:, None])).sum(-1)[torch.tensor(record["trained"][1:])].tolist()


def test_tokens_are_trained_as_sampled_and_not_as_their_text_would_be_tokenised(fit, llama):
    run = fit(ONE_STEP)
    assert any(TOKENIZER.encode(TOKENIZER.decode(stream)) != stream for stream in streams(run))
    losses = [-record["advantage"] for record in run.rollouts()]
    assert run.column("train/loss") == [pytest.approx(sum(losses) / len(losses), abs=1e-6)]
    assert naive.largest_gap(naive.load(llama), run.rollouts()) < 1e-3
    assert run.column("train/logprob_gap")[0] < 1e-4


@pytest.mark.parametrize("one_token_tags", [False, True])
@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize(
    "opener", ["", "--model.prefill <think>", ["--model.chat_template_kwargs", "{open_thinking: true}"]]
)
def test_each_turn_keeps_its_budget_and_forced_tokens_get_no_loss(fit, tmp_path, one_token_tags, train, opener):
    budget = f"--model.thinking.min_tokens 3 --model.thinking.max_tokens 6 --model.thinking.train {train}"
    model, tokenizer = tiny.save(tmp_path / "model", one_token_tags=one_token_tags), tiny.tokenizer(one_token_tags)
    run = fit(ONE_STEP, budget, opener, "--model.sampling.max_new_tokens 16 --data.task.options.turns 2", model=model)
    forced = 0
    for record in run.rollouts():
        ids = record["token_ids"]
        for turn, message in zip(record["turns"], record["messages"][1::2], strict=True):
            assert message["content"].startswith("<think>")
            assert 3 <= turn["thinking_tokens"] <= 6
            text, pieces = "<think>" * bool(opener), []
            for place in range(turn["start"], turn["end"]):
                pieces.append((place, len(text)))
                text += tokenizer.decode([ids[place]])
            blocks = [range(*block.span()) for block in re.finditer(r"<think>.*?(</think>|\Z)", text + " ", re.DOTALL)]
            for place, start in pieces:
                sampled, thinking = record["logprobs"][place] is not None, any(start in block for block in blocks)
                assert record["trained"][place] == (sampled and (train or not thinking))
            unsampled = tokenizer.decode([ids[place] for place, _ in pieces if record["logprobs"][place] is None])
            assert unsampled.startswith("<think>") == (not opener)
            forced += unsampled.endswith("\n</think>") and turn["forced_close"]
    assert forced


def test_the_stream_only_grows_and_an_observation_stays_text(fit):
    budget = "--model.thinking.min_tokens 2 --model.thinking.max_tokens 3 --model.sampling.max_new_tokens 60"
    run = fit(ONE_STEP, budget, "--data.task.options.turns 2 --model.group_size 8 --model.sampling.temperature 9")
    endings = set()
    for record in run.rollouts():
        ids, (first, second) = record["token_ids"], record["turns"]
        assert TOKENIZER.decode(ids[first["start"] :]).startswith("<think>"), "the template would have dropped this"
        between, ended = ids[first["end"] : second["start"]], ids[first["end"] - 1] == END_IDS[0]
        endings.add(ended)
        expected = f"<|end|>\n<|start|>user\n{record['messages'][2]['content']}<|end|>\n<|start|>assistant\n"
        assert TOKENIZER.decode(between) == expected.removeprefix("<|end|>" * ended)
        assert between.count(END_IDS[0]) == 2 - ended, "the marker in the observation's text is no end token"
    assert endings == {False, True}


def test_thinking_null_turns_it_off_in_the_template_and_the_examples(fit):
    countdown = "--data.task.name countdown --data.task.examples 2 --model.sampling.max_new_tokens 40"
    record = fit(ONE_STEP, countdown).rollouts()[0]
    prompt = TOKENIZER.decode(record["token_ids"][: record["turns"][0]["start"]])
    assert prompt.endswith("assistant\n<think>\n\n</think>\n\n")
    assert re.fullmatch("<answer>.*</answer>", record["messages"][1]["content"])


def test_the_system_prompt_and_the_prefill_surround_the_question(fit):
    record = fit(ONE_STEP, "--model.system_prompt Hello --model.prefill Well, --model.thinking.train true").rollouts()[
        0
    ]
    assert TOKENIZER.decode(record["token_ids"][: record["turns"][0]["start"]]) == (
        f"<|start|>system\nHello<|end|>\n<|start|>user\nSay something.\n\n{record['question']}<|end|>\n"
        "<|start|>assistant\nWell,"
    )
    assert record["messages"][-1]["content"].startswith("Well,")


def test_an_episode_that_would_overflow_the_context_ends_cleanly(fit):
    for record in fit(ONE_STEP, "--data.task.options.turns 50").rollouts():
        assert 380 < len(record["token_ids"]) <= 512
        assert record["turns"][-1]["truncated"] and not record["correct"]


@pytest.mark.parametrize(("checkpointing", "temperature"), [(False, 1), (True, 1), (False, 0.05)])
def test_sampling_puts_each_distinct_token_through_the_model_once(fit, monkeypatch, checkpointing, temperature):
    counts, hidden_states = [], Layout.hidden_states

    def counted(self, model, token_ids, positions):
        counts.append(len(token_ids) * torch.is_inference_mode_enabled())
        return hidden_states(self, model, token_ids, positions)

    monkeypatch.setattr(Layout, "hidden_states", counted)
    flags = f"--data.task.options.turns 6 --model.sampling.max_new_tokens 4 --model.sampling.temperature {temperature}"
    run = fit(ONE_STEP, flags, f"--model.gradient_checkpointing {checkpointing}")
    assert {len(record["turns"]) for record in run.rollouts()} == {6}
    assert sum(counts) == len({tuple(ids[:end]) for ids in streams(run) for end in range(1, len(ids))})


@pytest.mark.parametrize("static", [False, True])
def test_episodes_that_part_ways_after_some_turns_sample_what_the_stock_path_does(fit, static):
    flags = ONE_STEP, "--data.task.options.turns 4 --model.sampling.max_new_tokens 4 --model.sampling.temperature 0.05"
    run = fit(*flags, f"--model.sampling.static_shapes {static}")
    by_turn = [{tuple(r["token_ids"][: r["turns"][turn]["end"]]) for r in run.rollouts()} for turn in (0, -1)]
    assert len(by_turn[0]) < len(by_turn[1])
    assert streams(run) == streams(fit(*flags, "--model.fast_path false"))


def test_a_turn_grows_to_fit_long_answers_and_a_long_row_is_refused_before_training(fit, tmp_path):
    rows = [f"Question {number}?,{'7' * 300}" for number in range(40)]
    (tmp_path / "long.csv").write_text("\n".join(["question,answer", *rows]))
    flags = ONE_STEP, f"--data.task.name math --data.task.path {tmp_path}/long.csv --model.sampling.max_new_tokens null"
    model = tiny.save(tmp_path / "model", max_position_embeddings=1000)
    assert 364 < fit(*flags, "--model.group_size 2", model=model).rollouts()[0]["turns"][0]["limit"] < 380
    (tmp_path / "long.csv").write_text("\n".join(["question,answer", *rows, f"{'Why? ' * 200},7"]))
    with pytest.raises(ConfigError, match="too long"):
        fit(*flags, model=model, folder=tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
