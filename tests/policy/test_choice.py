import torch

from rlmodules.policy.choice import _draw


def test_draws_invert_the_distribution_and_never_hit_a_banned_token():
    torch.manual_seed(0)
    probabilities = (3 * torch.randn(700)).masked_fill(torch.rand(700) < 0.3, -torch.inf).softmax(-1)
    probabilities[:300] = probabilities[-5:] = 0  # a whole block, and the end
    uniforms = torch.linspace(0, 1 - 2**-53, 20_000, dtype=torch.float64)[:, None]
    counts = torch.bincount(_draw(probabilities.expand(20_000, -1), uniforms).flatten(), minlength=700)
    assert not counts[probabilities == 0].any()
    assert (counts - 20_000 * probabilities / probabilities.sum()).abs().max() < 2
