"""What a game and its moves earn, and from that the return of each move."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Literal

from rlmodules.errors import require
from rlmodules.registry import Registry
from rlmodules.tasks.games.game import Game

Outcome = Literal["win", "draw", "loss", "illegal"]
OUTCOMES: tuple[Outcome, ...] = ("win", "draw", "loss", "illegal")


class RewardModel(ABC):
    """The constructor takes a level's `reward_options`. One instance serves all its games, so it keeps no state."""

    gamma: float = 0.99

    @abstractmethod
    def game_reward(self, outcome: Outcome) -> float:
        """For the whole game. A player's last move gets it."""

    def move_reward(self, game: Game[Any], state: Any, move: str) -> float:
        """For a legal move in `state`."""
        return 0.0

    def returns(self, rewards: Sequence[float]) -> list[float]:
        """Each of one player's rewards, plus the discounted ones after it."""
        return list(accumulate(reversed(rewards), lambda later, reward: reward + self.gamma * later))[::-1]

    def normalise(self, returns: Sequence[float]) -> list[float]:
        """In units of the largest game reward. An episode's own mean and spread would erase who won."""
        scale = max(abs(self.game_reward(outcome)) for outcome in OUTCOMES) or 1.0
        return [value / scale for value in returns]


REWARD_MODELS: Registry[type[RewardModel]] = Registry("reward model")


@REWARD_MODELS.register("win_loss")
class WinLoss(RewardModel):
    """1 for a win, 0 for a draw, -1 for a loss and -2 for a loss by an illegal move."""

    def __init__(
        self,
        win: float = 1.0,
        draw: float = 0.0,
        loss: float = -1.0,
        illegal: float = -2.0,
        move: float = 0.0,
        gamma: float = 0.99,
    ) -> None:
        self.rewards = dict(zip(OUTCOMES, (win, draw, loss, illegal), strict=True))
        self.move, self.gamma = move, gamma
        for name, value in (*self.rewards.items(), ("move", move), ("gamma", gamma)):
            require(type(value) in (int, float) and math.isfinite(value), f"{name} is {value!r}, not a number.")
        require(0 <= gamma <= 1, "gamma must be from 0 to 1.")
        require(move >= 0, "move must not be negative, or an illegal move would be a way to stop paying it.")

    def game_reward(self, outcome: Outcome) -> float:
        return self.rewards[outcome]

    def move_reward(self, game: Game[Any], state: Any, move: str) -> float:
        return self.move
