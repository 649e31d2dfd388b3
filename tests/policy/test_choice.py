import math
from random import Random
from types import SimpleNamespace

import pytest
import torch

from rlmodules.errors import RunError
from rlmodules.policy.choice import Chooser, Sampling, _draw, _in_blocks
from rlmodules.policy.thinking import Steer


def test_draws_invert_the_distribution_and_never_hit_a_banned_token():
    torch.manual_seed(0)
    probabilities = (3 * torch.randn(700)).masked_fill(torch.rand(700) < 0.3, -torch.inf).softmax(-1)
    probabilities[:300] = probabilities[-5:] = 0  # a whole block, and the end
    uniforms = torch.linspace(0, 1 - 2**-53, 20_000, dtype=torch.float64)[:, None]
    tokens = _draw(*_in_blocks(probabilities.log().expand(20_000, -1), 1.0)[:2], uniforms)
    counts = torch.bincount(tokens.flatten(), minlength=700)
    assert not counts[probabilities == 0].any()
    assert (counts - 20_000 * probabilities / probabilities.sum()).abs().max() < 2


@pytest.mark.parametrize("top_k", [None, 50])
def test_a_biased_draw_inverts_the_whole_softmax_and_logs_the_unbiased_logprob(top_k):
    torch.manual_seed(0)
    logits = (3 * torch.randn(200, 700)).bfloat16()
    bias = dict.fromkeys(range(250, 520), -math.inf) | {3: 4.0, 699: 5.0}
    steers = [Steer(bias=bias if row % 2 else None) for row in range(200)]
    budget = SimpleNamespace(steer=steers.__getitem__)
    chooser, logged = Chooser(Sampling(top_k=top_k), 0.7, (), budget, True), []
    chooser._append = lambda draft, steer, token, logprob: logged.append((token, logprob))
    chooser(logits, [SimpleNamespace(state=row, random=Random(row)) for row in range(200)])
    for row, (steer, (token, logprob)) in enumerate(zip(steers, logged, strict=True)):
        scores = (logits[row].double() + torch.tensor([(steer.bias or {}).get(t, 0) for t in range(700)])) / 0.7
        scores[scores < scores.topk(top_k or 700).values[-1]] = -math.inf
        assert token == (scores.softmax(0).cumsum(0) <= Random(row).random()).sum()
        assert logprob == pytest.approx((logits[row].double() / 0.7).log_softmax(0)[token].item(), abs=1e-5)


def test_a_bias_stays_out_of_the_logprob_when_the_blocks_are_a_view_of_the_logits(monkeypatch):
    """Inductor's are, for fp32 logits in whole blocks at temperature 1."""
    monkeypatch.setattr("rlmodules.policy.choice._in_blocks", lambda x, t: (x[:, None], *_in_blocks(x, t)[1:]))
    chooser, logged = Chooser(Sampling(), 1.0, (), SimpleNamespace(steer=lambda _: Steer(bias={7: 50.0})), True), []
    chooser._append = lambda draft, steer, token, logprob: logged.extend((token, logprob))
    chooser(torch.zeros(1, 256), [SimpleNamespace(state=None, random=Random(0))])
    assert logged == pytest.approx([7, -math.log(256)])


@pytest.mark.parametrize(("temperature", "top_k"), [(1.0, None), (0.7, 5), (0.0, None)])
@pytest.mark.parametrize(("place", "value"), [(7, math.inf), (999, math.inf), (7, math.nan), (slice(None), -math.inf)])
def test_logits_that_are_not_finite_stop_the_run(temperature, top_k, place, value):
    logits = torch.zeros(1, 1000, dtype=torch.float16)
    logits[0, place] = value
    with pytest.raises(RunError, match="not finite"):
        Chooser(Sampling(top_k=top_k), temperature, (), None, True)(logits, [SimpleNamespace(random=Random(0))])
