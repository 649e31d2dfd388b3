"""Fixed schedules, from "Curriculum Reinforcement Learning from Easy to Hard Tasks" (E2H, arXiv 2506.06632).

The class names are lower case because they are the values of `--data.schedule`.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

from rlmodules.episodes import Group
from rlmodules.errors import require


class Schedule(ABC):
    """How likely each level is at each step."""

    @abstractmethod
    def probabilities(self, step: int, steps: int, levels: int) -> list[float]:
        """One probability per level, easiest first, for `step` in 0..steps-1."""

    def observe(self, groups: list[Group]) -> None:  # noqa: B027
        """Called after each step with its scored groups, from all ranks. In a mixture there may be none."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps, as builtins."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        pass


class balanced(Schedule):
    """Every level alike, throughout."""

    def probabilities(self, step: int, steps: int, levels: int) -> list[float]:
        return [1 / levels] * levels


class classic(Schedule):
    """One level at a time, each for an equal share of the run."""

    def probabilities(self, step: int, steps: int, levels: int) -> list[float]:
        current = min(step * levels // steps, levels - 1)
        return [float(level == current) for level in range(levels)]


class cosine(Schedule):
    """A ramp that favours easy levels turns into one that favours hard levels."""

    def probabilities(self, step: int, steps: int, levels: int) -> list[float]:
        easy = (1 + math.cos(math.pi * step / steps)) / 2
        total = levels * (levels + 1) / 2
        return [(easy * (levels - level) + (1 - easy) * (level + 1)) / total for level in range(levels)]


class gaussian(Schedule):
    """A bell curve that moves from the easiest level to the hardest.

    Args:
        mu_exp: The centre is at (levels - 1) * (step / steps) ** mu_exp. Higher stays on easy levels longer.
        sigma: The width, in levels.
        min_prob: The least probability of any level. Null is 2 / (levels * (levels + 1)).
    """

    def __init__(self, mu_exp: float = 0.5, sigma: float = 0.5, min_prob: float | None = None) -> None:
        require(mu_exp > 0 and sigma > 0, "data.schedule.mu_exp and data.schedule.sigma must be above 0.")
        self.mu_exp, self.sigma, self.min_prob = mu_exp, sigma, min_prob

    def probabilities(self, step: int, steps: int, levels: int) -> list[float]:
        floor = 2 / (levels * (levels + 1)) if self.min_prob is None else self.min_prob
        centre = (levels - 1) * (step / steps) ** self.mu_exp
        distances = [(level - centre) ** 2 for level in range(levels)]
        # Relative to the nearest level, or a small sigma would round every weight to 0.
        weights = [math.exp((min(distances) - distance) / self.sigma / self.sigma / 2) for distance in distances]
        return with_floor(weights, floor)


def with_floor(weights: list[float], floor: float) -> list[float]:
    """Every level gets the probability `floor`, and the rest is shared out by weight."""
    levels = len(weights)
    require(0 <= levels * floor <= 1, f"data.schedule.min_prob ({floor}) must be from 0 to 1/{levels} levels.")
    return [floor + (1 - levels * floor) * weight / sum(weights) for weight in weights]
