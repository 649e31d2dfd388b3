"""One game, in which the model plays one side or both."""

from collections.abc import Iterable
from random import Random
from typing import Any

from rlmodules.envs import Brief, Cue, Match
from rlmodules.episodes import Score
from rlmodules.tasks.games.game import SIDES, Game
from rlmodules.tasks.games.opponents import Opponent
from rlmodules.tasks.games.reward_models import Outcome, RewardModel


class GameMatch(Match):
    """The opponent moves for every side that is not among `players`.

    A player who makes an illegal move has lost and leaves. In self-play the opponent takes over that side, because a
    win that is handed to the other player would reward whatever moves they happened to make.
    """

    def __init__(
        self, brief: Brief, game: Game[Any], players: Iterable[int], opponent: Opponent, reward_model: RewardModel
    ) -> None:
        self.brief, self.game, self.opponent, self.reward_model = brief, game, opponent, reward_model
        self.random = Random(brief.seed)
        opening = brief.problem.metadata["moves"]
        self.state, self.length = game.replay(opening)[-1], len(opening)
        self.playing: dict[int, list[float]] = {player: [] for player in players}
        """What each move has earned, for those of the model's players who are still in the game."""
        self.scores: dict[int, Score] = {}

    def start(self) -> Cue:
        return self._cue()

    def step(self, reply: str) -> Cue | dict[int, Score]:
        game, player = self.game, self.game.player(self.state)
        if (move := game.read(self.state, self.brief.extract(reply) or "")) is None:
            self.playing[player].append(0.0)
            self._leave(player, "illegal")
        else:
            self.playing[player].append(float(self.reward_model.move_reward(game, self.state, move)))
            self._play(move)
        while self.playing and not self._is_over():
            if game.player(self.state) in self.playing:
                return self._cue()
            self._play_opponent()
        return self._finish()

    def cut_short(self) -> dict[int, Score]:
        """Whoever has run out of room loses, so that long replies are no way out of a lost game."""
        self._leave(self.game.player(self.state), "loss")
        while self.playing and not self._is_over():
            self._play_opponent()
        return self._finish()

    def _cue(self) -> Cue:
        player, position = self.game.player(self.state), self.game.show(self.state)
        if self.playing[player]:
            return Cue(player, [{"role": "user", "content": position}])
        return Cue(player, self.brief.prompt(question=position))  # in self-play, one player joins a move later

    def _is_over(self) -> bool:
        return self.length >= self.game.max_moves or self.game.is_over(self.state)

    def _play(self, move: str) -> None:
        self.state, self.length = self.game.play(self.state, move), self.length + 1

    def _play_opponent(self) -> None:
        self._play(self.random.choice(self.opponent(self.state)))

    def _finish(self) -> dict[int, Score]:
        winner = self.game.winner(self.state)
        for player in list(self.playing):
            self._leave(player, "draw" if winner is None else "win" if winner == player else "loss")
        return self.scores

    def _leave(self, player: int, outcome: Outcome) -> None:
        rewards, model = self.playing.pop(player), self.reward_model
        if not rewards:  # the game ended before this player's first turn
            return
        terms = {"game": float(model.game_reward(outcome)), "moves": sum(rewards)}
        rewards[-1] += terms["game"]
        won, illegal = outcome == "win", outcome == "illegal"
        counts = {
            "wins": won,
            f"wins_{SIDES[player]}": won,
            "draws": outcome == "draw",
            "losses": outcome == "loss" or illegal,
            "illegal": illegal,
            "moves": len(rewards),
            "legal_moves": len(rewards) - illegal,
        }
        self.scores[player] = Score(
            correct=won,
            reward=sum(rewards),
            terms=terms,
            metrics={name: float(count) for name, count in counts.items()},
            turn_rewards=rewards,
            returns=[float(value) for value in model.normalise(model.returns(rewards))],
        )
