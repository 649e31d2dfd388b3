"""Decoding with static shapes, so that a GPU replays each token's forward pass as one CUDA graph."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlmodules.policy.cache import Cache
from rlmodules.policy.extension import Extension, Grid
from rlmodules.policy.transfers import upload

MIN_KEYS = 256  # a graph attends over this many of each episode's own tokens, or twice as many, and so on


class StaticStep:
    """Feeds one token to every slot. An idle slot writes where its next real token will, and so does no harm."""

    def __init__(self, model: Any, cache: Cache) -> None:
        self.model, self.cache = model, cache
        slots = np.arange(len(cache.lengths))
        self.grid = Grid(cache, slots, np.ones_like(slots))
        self.token_ids, self.positions = torch.zeros(2, len(slots), dtype=torch.long, device=cache.device)
        self.replays: dict[int, Callable[[], Tensor]] = {}

    def __call__(self, slots: np.ndarray, token_ids: Tensor) -> Tensor:
        """The hidden state of every slot, valid until the next call. The caller advances `cache.lengths`."""
        cache = self.cache
        self.token_ids[upload(slots, cache.device)] = token_ids
        self.positions.copy_(upload(cache.lengths, cache.device))
        longest = int((cache.lengths - cache.starts)[slots].max())
        keys = min(max(MIN_KEYS, 2 ** longest.bit_length()), cache.capacity)
        if keys not in self.replays:
            self.replays[keys] = capture(partial(self._forward, keys), cache.device)
        return self.replays[keys]()

    def _forward(self, keys: int) -> Tensor:
        layout = Extension(self.cache, self.grid, self.positions, keys)
        return layout.hidden_states(self.model, self.token_ids, self.positions)


def capture(forward: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """`forward` as a CUDA graph. It stays as it is on a CPU, and if it reads a value back, as some expert layers do."""
    if device.type != "cuda":
        return forward
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side), warnings.catch_warnings(action="ignore", category=UserWarning):
            torch.cuda.set_sync_debug_mode("error")
            forward()
    except RuntimeError as error:
        if "synchroniz" not in str(error):
            raise
        return forward
    finally:
        torch.cuda.set_sync_debug_mode("default")
        main.wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # NCCL's watchdog thread may call CUDA meanwhile
        output = forward()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay
