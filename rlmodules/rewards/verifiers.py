"""Verifiers that replace a task's own: `verifier(content, batch_item)` gives 1.0 for a correct answer."""

from collections.abc import Callable, Mapping
from typing import Any

from rlmodules.registry import FolderRegistry

VERIFIERS: FolderRegistry[Callable[..., Any]] = FolderRegistry("verifier", package="rlmodules.rewards")


def reference_of(batch_item: Mapping[str, Any]) -> str:
    if batch_item["answer"] is None:
        raise ValueError("The problem has no reference answer, so it needs a verifier of its own.")
    return str(batch_item["answer"])


@VERIFIERS.register("exact")
def exact(content: str, batch_item: dict[str, Any]) -> float:
    """The reference answer, word for word."""
    return float(content.split() == reference_of(batch_item).split())


@VERIFIERS.register("caseless")
def caseless(content: str, batch_item: dict[str, Any]) -> float:
    """The reference answer in any letter case, with or without a full stop."""
    said, wanted = (text.strip().removesuffix(".").casefold().split() for text in (content, reference_of(batch_item)))
    return float(said == wanted)
