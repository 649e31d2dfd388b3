"""Gives each turn of each episode its advantage."""

import math

import torch

from rlmodules.episodes import Episode, Group
from rlmodules.objectives.advantages import Advantage


def assign_advantages(advantage: Advantage, groups: list[Group]) -> None:
    """Episodes are compared with those of the same player, since a game may favour the one who moves first.

    With returns per turn, a group gives one row per turn. An episode that has ended stands in with its last return.
    """
    width = max(episode.attempt for group in groups for episode in group) + 1
    for player in sorted({episode.player for group in groups for episode in group}):
        rows: list[list[float]] = []
        first_rows: list[tuple[Episode, int]] = []
        for group in groups:
            episodes = [episode for episode in group if episode.player == player]
            returns = {episode.attempt: _returns(episode) for episode in episodes}
            first_rows += [(episode, len(rows)) for episode in episodes]
            columns = [returns.get(attempt, [math.nan]) for attempt in range(width)]
            for number in range(max(map(len, returns.values()), default=0)):
                rows.append([column[min(number, len(column) - 1)] for column in columns])
        advantages = advantage(torch.tensor(rows, dtype=torch.float64)).tolist()
        for episode, first in first_rows:
            episode.advantages = []
            for number, turn in enumerate(episode.turns if episode.trainable else ()):
                turn.advantage = advantages[first + min(number, len(_returns(episode)) - 1)][episode.attempt]
                episode.advantages += [turn.advantage] * sum(episode.trained[turn.start : turn.end])


def _returns(episode: Episode) -> list[float]:
    score = episode.score
    return [math.nan] if score.reward is None else [r - episode.penalty for r in score.returns or [score.reward]]
