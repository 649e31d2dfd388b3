import math
import statistics

import pytest
import torch

from rlmodules.objectives import BatchCentred, GroupNormalised, KLInLoss, Tokens


@pytest.mark.parametrize("advantage", [GroupNormalised(), BatchCentred()])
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


def test_a_log_ratio_of_100_gives_a_finite_loss_and_gradient():
    logprobs = torch.tensor([-100.0, 0.0, -1.0], requires_grad=True)
    tokens = Tokens(logprobs, logprobs.detach(), torch.tensor([0.0, -100.0, -1.0]), torch.zeros(3))
    loss = (KLInLoss().loss(tokens) * torch.tensor([0.0, 1.0, 1.0])).sum() + KLInLoss().loss(tokens).sum()
    loss.backward()
    assert loss.isfinite() and logprobs.grad.isfinite().all()


def test_the_kl_term_has_the_gradient_of_kl_from_the_policy_to_the_reference():
    torch.manual_seed(0)
    logits, reference = torch.randn(6, requires_grad=True), torch.randn(6).log_softmax(-1)
    logprobs = logits.log_softmax(-1)
    estimate = logprobs.detach().exp() @ KLInLoss().loss(Tokens(logprobs, logprobs.detach(), reference, torch.zeros(6)))
    exact = logprobs.exp() @ (logprobs - reference)
    torch.testing.assert_close(estimate, exact)
    torch.testing.assert_close(*(torch.autograd.grad(kl, logits, retain_graph=True) for kl in (estimate, exact)))
