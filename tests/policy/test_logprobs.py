import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rlmodules.policy import logprobs
from rlmodules.policy.bias import SparseBias
from rlmodules.policy.logprobs import Targets, chunked_logprobs


@pytest.mark.parametrize("size", [8, 3], ids=["all logits kept", "some kept"])
@pytest.mark.parametrize("with_entropy", [False, True])
def test_values_and_gradients_equal_log_softmax(monkeypatch, with_entropy, size):
    monkeypatch.setitem(logprobs.CHUNK_LOGITS, "cpu", 64 * 6)
    torch.manual_seed(0)
    hidden, weight = torch.randn(6, size, requires_grad=True), torch.randn(200, size, requires_grad=True)
    rows, token_ids = torch.tensor([0, 1, 1, 1, 2, 5]), torch.tensor([70, 3, 199, 199, 64, 63])
    biases = [dict.fromkeys(range(64), -math.inf), {199: 2.0, 5: -math.inf}, None, None, None, {0: 1.0}]
    dense = torch.tensor([[(bias or {}).get(token, 0.0) for token in range(200)] for bias in biases])
    targets = Targets(rows, token_ids, SparseBias.of(biases, torch.device("cpu")), 0.7, with_entropy)
    ours = chunked_logprobs(hidden, weight, targets, torch.float32)
    scores = (hidden @ weight.T + dense) / 0.7
    entropies = torch.stack([torch.distributions.Categorical(logits=row[row.isfinite()]).entropy() for row in scores])
    expected = scores.log_softmax(-1)[rows, token_ids], entropies[rows] * with_entropy
    torch.testing.assert_close(ours, expected)
    upstream = torch.randn(6), torch.randn(6)
    gradient, *passes = (
        torch.autograd.grad(result, (hidden, weight), upstream, retain_graph=True) for result in (expected, ours, ours)
    )
    torch.testing.assert_close(passes, [gradient, gradient])

    earlier = torch.randn_like(weight)
    weight.grad = earlier.clone()
    torch.testing.assert_close(torch.autograd.grad(ours, (hidden, weight), upstream, retain_graph=True), gradient)
    torch.autograd.backward(ours, upstream, retain_graph=True, inputs=[hidden])
    assert torch.equal(weight.grad, earlier)
    torch.autograd.backward(ours, upstream)
    torch.testing.assert_close(weight.grad, earlier + gradient[1])


def test_a_nearly_certain_token_keeps_its_small_gradient_in_bf16():
    """p is 0.9991, which bf16 would round to 1."""
    hidden, weight = torch.ones(1, 1), torch.tensor([[7.0], [0.0]], requires_grad=True)
    targets = Targets(torch.tensor([0, 0]), torch.tensor([0, 0]), None, 1.0)
    chunked_logprobs(hidden, weight, targets, torch.bfloat16)[0].sum().backward()
    assert weight.grad[:, 0].tolist() == pytest.approx([2 / (1 + math.exp(7)), -2 / (1 + math.exp(7))], rel=0.01)


@pytest.mark.parametrize("rows", [5, 40])
def test_bf16_logits_that_are_kept_give_the_gradient_of_those_computed_again(rows):
    torch.manual_seed(0)
    inputs = torch.randn(rows, 8, requires_grad=True), torch.randn(200, 8, requires_grad=True)
    targets = Targets(torch.arange(rows), torch.randint(200, (rows,)), None, 0.7)
    loss = chunked_logprobs(*inputs, targets, torch.bfloat16)[0].sum()
    torch.testing.assert_close(*(torch.autograd.grad(loss, inputs, retain_graph=True) for _ in range(2)))


@pytest.mark.parametrize("with_entropy", [False, True])
def test_memory_is_bounded_by_the_chunk_with_a_vocabulary_of_150000(with_entropy):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            self.size = max(self.size, result.numel() if torch.is_tensor(result) else 0)
            return result

    hidden, weight = torch.randn(1000, 4, requires_grad=True), torch.randn(150_000, 4, requires_grad=True)
    targets, saved = Targets(torch.arange(1000), torch.randint(150_000, (1000,)), None, 1.0, with_entropy), []
    with Largest() as largest, torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        sum(chunked_logprobs(hidden, weight, targets, torch.float32)).sum().backward()
    assert 0 < largest.size <= logprobs.CHUNK_LOGITS["cpu"] < 1000 * 150_000 / 100
    assert sum(tensor.numel() for tensor in saved) < 1.1 * weight.numel()
