import math
import statistics

import pytest
import torch

from rlmodules.errors import ConfigError
from rlmodules.objectives import (
    BatchCentred,
    ClippedRatio,
    ClippedWeight,
    GroupCentred,
    GroupNormalised,
    KLInLoss,
    LeaveOneOut,
    SequenceRatio,
    Tokens,
)


@pytest.mark.parametrize("advantage", [GroupNormalised(), BatchCentred(), GroupCentred(), LeaveOneOut()])
@pytest.mark.parametrize("size", [1, 3, 7, 8])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_equal_rewards_give_exactly_zero(advantage, size, dtype):
    assert advantage(torch.full((2, size), 0.1, dtype=dtype)).tolist() == [[0] * size] * 2


def test_a_missing_reward_is_left_out_of_its_groups_mean_and_spread():
    rewards = torch.tensor([[1.0, math.nan, 0.1, 0.0], [math.nan, math.nan, 1.0, math.nan]])
    first, second = GroupNormalised()(rewards).tolist()
    known = [1.0, 0.1, 0.0]
    expected = [(reward - statistics.mean(known)) / (statistics.stdev(known) + 1e-4) for reward in known]
    assert [first[0], *first[2:]] == pytest.approx(expected)
    assert second[2] == 0


def test_leaving_one_out_skips_a_missing_reward():
    first, second = LeaveOneOut()(torch.tensor([[1.0, math.nan, 0.1, 0.0], [math.nan] * 3 + [1.0]])).tolist()
    assert [first[0], *first[2:], second[3]] == pytest.approx([1 - 0.05, 0.1 - 0.5, 0 - 0.55, 0])


def test_gspo_gives_each_turn_the_gradient_of_its_own_advantage():
    logprobs = torch.tensor([-1.0, -2.0, -3.0, -1.0, -1.0], requires_grad=True)
    old = logprobs.detach() - torch.tensor([0.6, -0.3, 0.0, 0.5, 0.3])
    tokens = Tokens(logprobs, old, old, torch.tensor([1.0, 1.0, -2.0, 1.0, -1.0]), [3, 2])
    loss = SequenceRatio(clip=0.2)
    loss(tokens).sum().backward()
    first, second = math.exp(0.1), math.exp(0.4)  # only the second is past the clip, which stops its good turn alone
    assert logprobs.grad.tolist() == pytest.approx([-first, -first, 2 * first, 0, second])
    assert loss.clipped(tokens).tolist() == [False, False, False, True, False]


@pytest.mark.parametrize("loss", [ClippedRatio(), SequenceRatio(), SequenceRatio(normalise=False), ClippedWeight()])
def test_a_ratio_far_from_1_gives_a_finite_loss_and_gradient(loss):
    logprobs, old = torch.tensor([0.0, 0.0, -100.0], requires_grad=True), torch.tensor([-100.0, -100.0, 0.0])
    total = loss(Tokens(logprobs, old, old, -torch.ones(3), [2, 1])).sum()
    total.backward()
    assert total.isfinite() and logprobs.grad.isfinite().all()


@pytest.mark.parametrize(
    ("kind", "name"), [(ClippedRatio, "clip_high"), (SequenceRatio, "clip"), (ClippedWeight, "max_weight")]
)
def test_a_bound_of_zero_is_refused(kind, name):
    with pytest.raises(ConfigError, match=name):
        kind(**{name: 0})


def test_a_log_ratio_of_100_gives_a_finite_loss_and_gradient():
    logprobs = torch.tensor([-100.0, 0.0, -1.0], requires_grad=True)
    tokens = Tokens(logprobs, logprobs.detach(), torch.tensor([0.0, -100.0, -1.0]), torch.zeros(3), [3])
    loss = (KLInLoss().loss(tokens) * torch.tensor([0.0, 1.0, 1.0])).sum() + KLInLoss().loss(tokens).sum()
    loss.backward()
    assert loss.isfinite() and logprobs.grad.isfinite().all()


def test_the_kl_term_has_the_gradient_of_kl_from_the_policy_to_the_reference():
    torch.manual_seed(0)
    logits, reference = torch.randn(6, requires_grad=True), torch.randn(6).log_softmax(-1)
    logprobs = logits.log_softmax(-1)
    tokens = Tokens(logprobs, logprobs.detach(), reference, torch.zeros(6), [6])
    estimate = logprobs.detach().exp() @ KLInLoss().loss(tokens)
    exact = logprobs.exp() @ (logprobs - reference)
    torch.testing.assert_close(estimate, exact)
    torch.testing.assert_close(*(torch.autograd.grad(kl, logits, retain_graph=True) for kl in (estimate, exact)))
