"""The GPU's decoding loop, on a CPU. A recorded list of operations stands in for a CUDA graph."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from rlmodules.policy import static
from tests import naive, tiny


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it replays operations on the same input tensors, and no Python code."""

    def __init__(self, forward, device):
        super().__init__()
        self.calls, self.replays = [], 0
        with self:
            self.output = forward()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert not any(word in str(function) for word in ("item", "_local_scalar", "nonzero", "lift_fresh")), function
        result = function(*args, **kwargs or {})
        self.calls.append((function, args, kwargs or {}, result))
        return result

    def __call__(self):
        self.replays += 1
        fresh = {}

        def current(value):
            return fresh.get(id(value), value) if torch.is_tensor(value) else value

        for function, args, kwargs, recorded in self.calls:
            result = function(*tree_map(current, args), **tree_map(current, kwargs))
            fresh.update(zip(map(id, tree_leaves(recorded)), tree_leaves(result), strict=True))
        return current(self.output)


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "mistral", "gpt2"])
def test_replayed_static_steps_sample_what_the_plain_loop_does(fit, tmp_path, monkeypatch, architecture):
    graphs = []
    monkeypatch.setattr(static, "capture", lambda *args: graphs.append(Graph(*args)) or graphs[-1])
    model = tiny.save(tmp_path / "model", architecture, generation={"eos_token_id": list(range(60, 75))})
    flags = (
        "--trainer.max_steps 1 --trainer.limit_val_batches 0 --data.task.options.turns 3",
        "--model.thinking.min_tokens 2 --model.thinking.max_tokens 5 --model.sampling.max_new_tokens 24",
    )
    records = fit(*flags, "--model.sampling.static_shapes true", model=model).rollouts()
    assert len(graphs) == 3 and sum(graph.replays for graph in graphs) > 60
    assert len({turn["end"] - turn["start"] for record in records for turn in record["turns"]}) > 3
    assert [r["token_ids"] for r in records] == [r["token_ids"] for r in fit(*flags, model=model).rollouts()]
    assert naive.largest_gap(naive.load(model), records) < 1e-3
