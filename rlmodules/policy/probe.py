"""Whether the fast path computes a model's own logits. It is tried on the model, and not looked up in a list."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlmodules.policy.attention import ATTENTION, TreeLayout
from rlmodules.policy.cache import Cache, Prefill
from rlmodules.policy.extension import Extension
from rlmodules.policy.layers import has_lean_layers, use_lean_layers
from rlmodules.policy.tree import Tree

SEQUENCES = [[5, 9, 7, 11, 13, 6], [5, 9, 12, 8, 10, 14]]


def enable_fast_path(model: Any) -> str | None:
    """Switch an fp32 model to our attention, or leave it stock and say why."""
    config = model.config.get_text_config()
    head = model.get_output_embeddings()
    layer_types = set(getattr(config, "layer_types", None) or ())
    if other := layer_types - {"full_attention", "sliding_attention"}:
        return f"it has {min(other)} layers"
    if getattr(config, "final_logit_softcapping", None) or type(head) is not nn.Linear or head.bias is not None:
        return "its output layer is more than a matrix"
    if not model.is_backend_compatible() or model.config._attn_implementation != "sdpa":
        return "its attention cannot be replaced"
    window = getattr(config, "sliding_window", None) if layer_types != {"full_attention"} else None
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        token_ids = torch.tensor(SEQUENCES, device=head.weight.device)
        expected = model(input_ids=token_ids, use_cache=False).logits
        model.set_attn_implementation(ATTENTION)
        if has_lean_layers(model):
            use_lean_layers(model)
        try:
            reason = _compare(model, token_ids, expected, window)
        except Exception as error:  # an architecture can break on a flat batch in any way
            reason = f"it cannot run on a prefix tree: {error}"
    if reason:
        model.set_attn_implementation("sdpa")
    return reason


class _Watched(TreeLayout):
    windows: frozenset[int | None] = frozenset()

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
        self.windows |= {window}
        return super().attend(layer, query, key, value, window)


def _compare(model: Any, token_ids: Tensor, expected: Tensor, window: int | None) -> str | None:
    head, tree = model.get_output_embeddings(), Tree.of(SEQUENCES)
    layout = _Watched(tree, token_ids.device)
    packed = head(layout.run(model))[torch.from_numpy(np.stack(tree.paths))]
    if window and window not in layout.windows:  # too long for these few tokens to show
        return "its sliding window is only in its mask"
    cache = Cache([sequence[:-1] for sequence in SEQUENCES], token_ids.device)
    Prefill(cache, [0, 1]).run(model)
    step = Extension.of(cache, np.array([0, 1]), np.array([1, 1]))
    decoded = head(step.hidden_states(model, token_ids[:, -1], step.positions))
    error = max((packed - expected).abs().max(), (decoded - expected[:, -1]).abs().max())
    return None if error <= 1e-3 * expected.std() else "its logits differ on a prefix tree"
