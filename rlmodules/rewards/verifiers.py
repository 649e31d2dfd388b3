"""Verifiers that replace a task's own: `verifier(content, batch_item)` gives 1.0 for a correct answer."""

from collections.abc import Callable
from typing import Any

from rlmodules.registry import FolderRegistry

VERIFIERS: FolderRegistry[Callable[..., Any]] = FolderRegistry("verifier", package="rlmodules.rewards")


@VERIFIERS.register("exact")
def exact(content: str, batch_item: dict[str, Any]) -> float:
    """The reference answer, word for word."""
    return float(content.split() == str(batch_item["answer"]).split())


@VERIFIERS.register("caseless")
def caseless(content: str, batch_item: dict[str, Any]) -> float:
    """The reference answer in any letter case, with or without a full stop."""
    said, wanted = (str(text).strip().removesuffix(".").casefold().split() for text in (content, batch_item["answer"]))
    return float(said == wanted)
