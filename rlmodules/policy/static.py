"""Decoding with static shapes, so that a GPU replays each token's forward pass as one CUDA graph."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlmodules.policy.cache import Cache
from rlmodules.policy.extension import Extension, Grid
from rlmodules.transfers import upload


class StaticStep:
    """Feeds one token to every slot. An idle slot writes where its next real token will, and so does no harm."""

    def __init__(self, model: Any, cache: Cache) -> None:
        self.cache = cache
        slots = np.arange(len(cache.lengths))
        grid = Grid(cache, slots, np.ones_like(slots))
        self.token_ids, self.positions = token_ids, positions = cache.tensor(np.zeros((2, len(slots)), dtype=np.int64))
        # A method would refer back to this object, and the cycle would keep the model and the cache through training.
        self.forward = lambda: Extension(cache, grid, positions, cache.capacity).hidden_states(
            model, token_ids, positions
        )
        self.replay: Callable[[], Tensor] | None = None

    def __call__(self, slots: np.ndarray, token_ids: Tensor) -> Tensor:
        """The hidden state of every slot, valid until the next call. The caller advances `cache.lengths`."""
        cache = self.cache
        self.token_ids[upload(slots, cache.device)] = token_ids
        self.positions.copy_(upload(cache.lengths, cache.device))
        self.replay = self.replay or capture(self.forward, cache.device)
        return self.replay()


def capture(forward: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """`forward` as a CUDA graph. It stays as it is on a CPU, and if it reads a value back, as some expert layers do."""
    if device.type != "cuda":
        return forward
    main, (side, pool) = torch.cuda.current_stream(), _workspace(device)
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
    with torch.cuda.stream(side):  # `torch.cuda.graph` would also hand all cached memory back, at every turn
        graph.capture_begin(pool.pool(), "thread_local")  # NCCL's watchdog thread may call CUDA meanwhile
        try:
            output = forward()
        finally:
            graph.capture_end()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


@cache
def _workspace(device: torch.device) -> tuple[Any, Any]:
    """One stream for all captures, and a graph that keeps one pool of memory alive for them."""
    stream, graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        torch.zeros(1, device=device)
    return stream, graph
