import torch

from rlmodules.policy.choice import _draw, _in_blocks


def test_draws_invert_the_distribution_and_never_hit_a_banned_token():
    torch.manual_seed(0)
    probabilities = (3 * torch.randn(700)).masked_fill(torch.rand(700) < 0.3, -torch.inf).softmax(-1)
    probabilities[:300] = probabilities[-5:] = 0  # a whole block, and the end
    uniforms = torch.linspace(0, 1 - 2**-53, 20_000, dtype=torch.float64)[:, None]
    tokens = _draw(*_in_blocks(probabilities.log().expand(20_000, -1), 1.0), uniforms)
    counts = torch.bincount(tokens.flatten(), minlength=700)
    assert not counts[probabilities == 0].any()
    assert (counts - 20_000 * probabilities / probabilities.sum()).abs().max() < 2
