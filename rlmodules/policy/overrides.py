"""Another `forward` for one module of a model."""

from collections.abc import Callable
from functools import cache
from typing import Any


def override_forward(module: Any, forward: Callable[..., Any]) -> None:
    """The old one stays as `stock_forward`.

    A method bound to the module itself would bypass gradient checkpointing, and keep each sampling copy alive.
    """
    module.__class__ = _subclass(module.__class__, forward)


@cache
def _subclass(base: Any, forward: Callable[..., Any]) -> Any:
    return type(base.__name__, (base,), {"forward": forward, "stock_forward": base.forward})
