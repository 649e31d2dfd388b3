import math
import random
import re

import pytest
import torch
from transformers import AutoTokenizer, LogitsProcessorList

from rlmodules.errors import ConfigError
from rlmodules.policy import ThinkingBudget
from tests import tiny

TAGS = pytest.mark.parametrize("one_token_tags", [False, True])


def thinking_tokens(tokenizer, ids, opened):
    """By brute force on the text: the tokens that lie wholly inside a block, and whether the first block closed."""
    pieces = ["<think>" * opened, *(tokenizer.decode([token]) or "?" for token in ids)]
    text, count, start = "".join(pieces), 0, 0
    blocks = list(re.finditer(r"<think>(.*?)(</think>|(?:<(?:/(?:t|th|thi|thin|think)?)?)?\Z)", text, re.DOTALL))
    for piece in pieces:
        count += any(block.start(1) <= start and start + len(piece) <= block.end(1) for block in blocks) and piece != ""
        start += len(piece)
    return count, bool(blocks) and blocks[0][2] == "</think>"


def scores_after(budget, tokenizer, prompt, reply, logits=None):
    ids = tokenizer.encode(prompt)
    logits = torch.zeros(1, len(tokenizer)) if logits is None else logits
    for token in [*tokenizer.encode(reply), None]:
        scores = budget(torch.tensor([ids]), logits)
        ids.append(token)
    return scores[0]


@pytest.mark.parametrize("name", ["several tokens", "one token", tiny.SMOLLM])
def test_no_sequence_of_tag_fragments_breaks_the_budget(name):
    tokenizer = AutoTokenizer.from_pretrained(name) if name == tiny.SMOLLM else tiny.tokenizer(name == "one token")
    texts = ["<think>", "</think>", " </think>\n", ".</think><", "<", "/", "t", "h", "ink", "a", tokenizer.eos_token]
    fragments = [tokenizer.encode(text) for text in texts]
    rng, natural = random.Random(0), 0
    for low, high in (0, 0), (0, 1), (1, 1), (0, 5), (3, 3), (2, 9), (6, 7), (5, None):
        budget = ThinkingBudget(tokenizer, low, high)
        for _ in range(150):
            opened = rng.random() < 0.5
            state, ids, wishes, forced_any = budget.start("<think>" * opened), [], [], False
            while len(ids) < 40:
                forced, bias = budget.steer(state)
                wishes = wishes or list(rng.choice(fragments))
                token = wishes.pop(0) if forced is None else forced
                if (bias or {}).get(token) == -math.inf:
                    continue
                if token == tokenizer.eos_token_id:
                    break
                forced_any |= forced is not None and state.inside
                ids.append(token)
                state = budget.advance(state, token)
            count, closed = thinking_tokens(tokenizer, ids, opened)
            assert count <= (math.inf if high is None else high), tokenizer.convert_ids_to_tokens(ids)
            assert count >= low or (len(ids) == 40 and not closed), tokenizer.convert_ids_to_tokens(ids)
            natural += closed and not forced_any
    assert natural > 100


@TAGS
@pytest.mark.parametrize(("low", "high"), [(0, 0), (4, 4), (3, 10)])
@pytest.mark.parametrize("opened", [False, True])
def test_the_processor_keeps_the_budget_in_stock_generate(one_token_tags, low, high, opened):
    tokenizer, model = tiny.tokenizer(one_token_tags), tiny.model(one_token_tags=one_token_tags)
    eager = {(token,): 4.0 for token in {*tokenizer.encode("<think></think>"), tokenizer.eos_token_id}}
    budget = ThinkingBudget(tokenizer, low, high, tuple(model.config.eos_token_id))
    for questions in ["Use a <think> tag.", "Hi"], ["The same processor again"]:
        prompts = [f"<|start|>user\n{q}<|end|>\n<|start|>assistant\n{'<think>' * opened}" for q in questions]
        inputs = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
        options = {"do_sample": True, "max_new_tokens": 24, "num_return_sequences": 12, "sequence_bias": eager}
        outputs = model.generate(**inputs, **options, logits_processor=LogitsProcessorList([budget]))
        for ids in outputs[:, inputs.input_ids.shape[1] :].tolist():
            end = min([place for place, token in enumerate(ids) if token in model.config.eos_token_id], default=None)
            count, closed = thinking_tokens(tokenizer, ids[:end], opened)
            assert low <= count <= high
            assert closed or end is not None or not (opened or low)


@TAGS
def test_the_limit_forces_a_newline_and_the_closing_tag(one_token_tags):
    tokenizer = tiny.tokenizer(one_token_tags)
    for high, reply, expected in (4, "xyz", "\n</think>"), (0, "", "</think>"):
        budget, text = ThinkingBudget(tokenizer, 0, high), reply
        while (allowed := scores_after(budget, tokenizer, "<think>", text).isfinite()).sum() == 1:
            text += tokenizer.decode([allowed.nonzero().item()])
        assert text == reply + expected


@TAGS
def test_the_boost_grows_past_80_percent_and_raises_negative_logits(one_token_tags):
    tokenizer = tiny.tokenizer(one_token_tags)
    logits, boosts = torch.full((1, len(tokenizer)), -3.0), []
    for length in 40, 41, 45, 48:
        scores = scores_after(ThinkingBudget(tokenizer, 0, 50), tokenizer, "<think>", "x" * length, logits)
        changed = set((scores != -3).nonzero().flatten().tolist())
        assert changed == (set() if length == 40 else {*tokenizer.encode("\n"), tokenizer.encode("</think>")[0]})
        boosts.append(scores.max() + 3)
    assert boosts == pytest.approx([0, 0.5, 2.5, 4], abs=1e-5)


@TAGS
def test_a_closed_block_is_left_alone(one_token_tags):
    tokenizer = tiny.tokenizer(one_token_tags)
    assert not scores_after(ThinkingBudget(tokenizer, 1, 5), tokenizer, "<think>", "x.</think><" + "y" * 9).any()
    assert not scores_after(ThinkingBudget(tokenizer, 1, 5), tokenizer, "<think>\n\n</think>\n\n", "y" * 9).any()


def test_a_minimum_above_the_maximum_is_refused():
    with pytest.raises(ConfigError, match=r"min_tokens \(5\) is above"):
        ThinkingBudget(tiny.tokenizer(), 5, 4)
