"""The schedule that follows the model: it samples the levels where attempts at one problem end differently."""

from dataclasses import asdict, dataclass, field
from statistics import fmean, variance
from typing import Any

from rlmodules.curriculum.schedules import Schedule, with_floor
from rlmodules.episodes import Group, Score
from rlmodules.errors import require

MOST_VARIANCE = 0.25
"""That of a coin. A level counts as this until it has been measured."""
LEAST_VARIANCE = 0.001
"""Added to every level's, so that levels are drawn alike while none of them varies."""


def success(score: Score) -> float:
    """From 0 to 1. It is not the reward, whose format and length terms vary on a level that is never solved."""
    return max(float(score.correct), score.terms.get("partial", 0.0), score.metrics.get("draws", 0.0) / 2)


@dataclass
class Tally:
    """A level's recent results, as sums over groups that fade with each step."""

    groups: float = 0.0
    successes: float = 0.0
    variances: float = 0.0
    latest: dict[int, float] = field(default_factory=dict)
    """Each player's last success."""

    def add(self, player: int, successes: list[float]) -> None:
        if len(successes) > 1 or player in self.latest:
            self.groups += 1
            self.successes += fmean(successes)
            # An episode that is alone in its group is compared with the one before it.
            self.variances += variance(successes if len(successes) > 1 else [*successes, self.latest[player]])
        self.latest[player] = successes[-1]

    def fade(self, factor: float) -> None:
        self.groups *= factor
        self.successes *= factor
        self.variances *= factor

    @property
    def accuracy(self) -> float:
        return self.successes / self.groups if self.groups else 0.0

    @property
    def variance(self) -> float:
        return self.variances / self.groups if self.groups else MOST_VARIANCE


class variance_regularized(Schedule):
    """Favours the levels whose groups hold both successes and failures, and of those the ones that lag.

    Args:
        lift: How much more a level is drawn for each unit of accuracy that it lags behind the best level.
        half_life: The steps after which a result counts half.
        warmup_steps: Steps at the start in which all levels are drawn alike.
        min_prob: The least probability of any level. Null is 0.2 / levels.
    """

    def __init__(
        self, lift: float = 1.0, half_life: float = 5.0, warmup_steps: int = 3, min_prob: float | None = None
    ) -> None:
        require(0 <= lift < float("inf"), "data.schedule.lift must be at least 0.")
        require(half_life > 0, "data.schedule.half_life must be above 0.")
        require(warmup_steps >= 0, "data.schedule.warmup_steps must be at least 0.")
        self.lift, self.half_life, self.warmup_steps, self.min_prob = lift, half_life, warmup_steps, min_prob
        self.records: dict[int, Tally] = {}

    def probabilities(self, step: int, steps: int, levels: int) -> list[float]:
        known = self.records if step >= self.warmup_steps else {}
        records = [known.get(level, Tally()) for level in range(levels)]
        best = max(record.accuracy for record in records)
        # The lift is a factor, so it does nothing for a level that lags because it cannot be learnt.
        weights = [LEAST_VARIANCE + record.variance * (1 + self.lift * (best - record.accuracy)) for record in records]
        return with_floor(weights, 0.2 / levels if self.min_prob is None else self.min_prob)

    def observe(self, groups: list[Group]) -> None:
        for record in self.records.values():
            record.fade(0.5 ** (1 / self.half_life))
        for group in groups:
            scored = [episode for episode in group if episode.score.reward is not None]
            for player in sorted({episode.player for episode in scored}):  # one side winning every time is no variance
                record = self.records.setdefault(group[0].problem.level, Tally())
                record.add(player, [success(episode.score) for episode in scored if episode.player == player])

    def state_dict(self) -> dict[str, Any]:
        return {str(level): asdict(record) for level, record in self.records.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.records = {int(level): Tally(**record) for level, record in state.items()}
