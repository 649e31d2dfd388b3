"""Accuracy and pass@k, with confidence intervals."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import comb, sqrt
from statistics import fmean

from rlmodules.episodes import Episode

Z = 1.959964  # for 95%


def pass_at_k(samples: int, right: int, k: int) -> float:
    """The unbiased estimator of Chen et al. (arXiv 2107.03374)."""
    return 1 - comb(samples - right, k) / comb(samples, k)


def wilson(mean: float, count: int) -> tuple[float, float]:
    """Exact for scores of 0 or 1 as the count grows, and on the safe side for scores in between."""
    spread = Z * sqrt(mean * (1 - mean) / count + (Z / count) ** 2 / 4)
    low, high = ((mean + Z**2 / 2 / count + sign * spread) / (1 + Z**2 / count) for sign in (-1, 1))
    return max(low, 0.0), min(high, 1.0)


@dataclass
class Estimate:
    mean: float
    low: float
    high: float


@dataclass
class Result:
    problems: int
    pass_at: dict[int, Estimate]
    """For k = 1, which is the accuracy, each power of 2, and the number of samples."""


def results(episodes: list[Episode], scopes: Callable[[str, int], Sequence[str]]) -> dict[str, Result]:
    """Per scope. Samples of one problem are not independent, so an interval counts problems and not episodes."""
    verdicts: defaultdict[str, defaultdict[int, dict[int, bool]]] = defaultdict(lambda: defaultdict(dict))
    for episode in episodes:
        for scope in scopes(episode.problem.task, episode.problem.level):
            # In self-play, the player who moves first stands for the match.
            verdicts[scope][episode.group].setdefault(episode.attempt, episode.score.correct)
    found = {}
    for scope in sorted(verdicts, key=lambda scope: (scope.rstrip("0123456789"), len(scope), scope)):
        counts = [(len(attempts), sum(attempts.values())) for attempts in verdicts[scope].values()]
        samples = min(samples for samples, _ in counts)
        ks = sorted({2**power for power in range(samples.bit_length())} | {samples})
        means = {k: fmean(pass_at_k(*count, k) for count in counts) for k in ks}
        found[scope] = Result(len(counts), {k: Estimate(mean, *wilson(mean, len(counts))) for k, mean in means.items()})
    return found
