"""A game as a task. A level is an opponent, and a problem is a position in which the model is to move."""

import inspect
from collections.abc import Callable, Hashable
from functools import cached_property
from random import Random
from typing import Any, ClassVar

from rlmodules.envs import Brief
from rlmodules.episodes import Problem
from rlmodules.errors import ConfigError, require, require_known
from rlmodules.registry import Registry, check_options, defaults_of
from rlmodules.rewards.answers import extract_answer
from rlmodules.tasks.folders import Part, has_both
from rlmodules.tasks.games.game import SIDES, Game
from rlmodules.tasks.games.match import GameMatch
from rlmodules.tasks.games.opponents import Opponent, Perfect, Search
from rlmodules.tasks.games.records import game_files, load_records
from rlmodules.tasks.games.reward_models import OUTCOMES, REWARD_MODELS, RewardModel
from rlmodules.tasks.source import TASKS, Item, Source

OPPONENTS = ("random", "search", "perfect", "self")
DEFAULT_DEPTH = 2  # takes a win, and blocks one


class GameSource(Source):
    game_class: ClassVar[type[Game[Any]]]
    how_to_answer = "Reply with your move alone."
    isolated = False
    has_answers = False

    @classmethod
    def default_levels(cls, options: dict[str, Any]) -> list[dict[str, Any]]:
        return [{}] if options.keys() & {"opponent", "depth"} else list(cls.game_class.levels)

    @classmethod
    def default_options(cls) -> dict[str, Any]:
        return super().default_options() | defaults_of(cls.game_class)

    def __init__(
        self,
        opponent: str = "random",
        depth: int | None = None,
        side: str = "either",
        random_moves: int = 0,
        reward_model: str = "win_loss",
        reward_options: dict[str, Any] | None = None,
        path: str | None = None,
        test_path: str | None = None,
        **game_options: Any,
    ) -> None:
        require_known("option", game_options, self.default_options().keys() - {"game_options"})
        require_known("opponent", [str(opponent)], OPPONENTS)
        require_known("side", [str(side)], (*SIDES, "either"))
        require(depth is None or opponent in ("search", "self"), f"depth goes with opponent search, not {opponent}.")
        require(type(random_moves) is int and random_moves >= 0, "random_moves must be a whole number from 0.")
        require(not (random_moves and path), "random_moves and path both give starting positions. Set one of them.")
        require(path or not test_path, "test_path needs path.")
        self.game = self.game_class(**game_options)
        self.instruction = self.game.rules
        self._check_game()
        self.reward_model = _reward_model(reward_model, reward_options or {})
        self.opponent, self.self_play = self._opponent(opponent, depth), opponent == "self"
        self.sides = [player for player, name in enumerate(SIDES) if side in (name, "either")]
        require(side == "either" or not self.self_play, "opponent self plays both sides, so side must be either.")
        self.random_moves, self.path, self.test_path = random_moves, path, test_path

    def _check_game(self) -> None:
        game, start, name = self.game, self.game.start(), self.game_class.__name__
        require(isinstance(start, Hashable), f"the states of {name} must be hashable, such as strings or tuples.")
        require(game.legal(start), f"{name} is over before its first move.")
        for move in game.legal(start):
            require(isinstance(move, str), f"the moves of {name} must be strings, not {move!r}.")
            require(game.read(start, move) == move, f"{name}.move_pattern does not match its move '{move}'.")

    def _opponent(self, name: str, depth: int | None) -> Opponent:
        if name == "random":
            return self.game.legal
        return Perfect(self.game) if name == "perfect" else Search(self.game, DEFAULT_DEPTH if depth is None else depth)

    def generate(self, seed: int) -> Item | None:
        """The opponent's opening move belongs to the problem, so that a group shares its prompt and its baseline."""
        game, random = self.game, Random(seed)
        side, state = random.choice(self.sides), game.start()
        moves: list[str] = []
        while len(moves) < game.max_moves and not game.is_over(state):
            at_random = len(moves) < self.random_moves
            if not at_random and (self.self_play or game.player(state) == side):
                return self._item(moves, state, number=seed)
            moves.append(random.choice(game.legal(state) if at_random else self.opponent(state)))
            state = game.play(state, moves[-1])
        return None

    def rows(self) -> list[Item] | None:
        return self._positions(self.path, "train") if self.path else None

    def test_rows(self) -> list[Item] | None:
        path = self.test_path or (self.path if self.path and has_both(game_files(self.path).splits) else None)
        return self._positions(path, "test") if path else None

    def _positions(self, path: str, part: Part) -> list[Item]:
        """Each position of the recorded games in which one of the model's sides is to move, once."""
        game = self.game
        items: dict[Hashable, Item] = {}
        for record in load_records(game, path, part):
            for length, state in enumerate(game.replay(record.moves)[: game.max_moves]):
                if state not in items and not game.is_over(state) and game.player(state) in self.sides:
                    items[state] = self._item(record.moves[:length], state)
        return list(items.values())

    def _item(self, moves: list[str], state: Hashable, **more: Any) -> Item:
        """Its answer, which worked examples show, is a move that takes a win or blocks one where it can."""
        metadata = {"moves": moves, "side": SIDES[self.game.player(state)], **more}
        answer = Random(more.get("number", 0)).choice(self._adviser(state))
        return {"question": self.game.show(state), "answer": answer, "metadata": metadata}

    @cached_property
    def _adviser(self) -> Opponent:
        try:
            return Search(self.game, DEFAULT_DEPTH)
        except ConfigError:  # too many moves to search, which a random opponent does not mind
            return self.game.legal

    def content(self, problem: Problem) -> object:
        return problem.question, problem.metadata["side"], problem.metadata.get("number")

    def always_trains(self, item: Item) -> bool:
        """No other position leads to the start, and each reply to an opening move is needed in many games."""
        return len(item["metadata"]["moves"]) <= 1

    def extract(self, reply: str) -> str | None:
        return extract_answer(reply) or reply.strip() or None

    def reply_with(self, answer: str) -> str:
        return answer

    def verify(self, answer: str, problem: Problem) -> float:
        """Whether `answer` is a legal first move. Training does not ask: it plays the game out."""
        return float(self.game.read(self.game.replay(problem.metadata["moves"])[-1], answer) is not None)

    def environment(self, brief: Brief) -> GameMatch:
        players = (0, 1) if self.self_play else (SIDES.index(brief.problem.metadata["side"]),)
        return GameMatch(brief, self.game, players, self.opponent, self.reward_model)


def _reward_model(name: str, options: dict[str, Any]) -> RewardModel:
    require(isinstance(options, dict), "reward_options must be a dict of the reward model's options.")
    kind = REWARD_MODELS.find(name)
    check_options(kind, options)
    model = kind(**options)
    # Discounting moves a later reward towards 0, so an illegal move must be no better than 0 either.
    require(
        model.game_reward("illegal") <= min(0, *map(model.game_reward, OUTCOMES)),
        "the reward for an illegal move must be at most 0 and at most that of any other end, or giving up would pay.",
    )
    return model


class Games(Registry[type[Game[Any]]]):
    """Each game is also a task of the same name."""

    def register[E](self, name: str) -> Callable[[E], E]:
        add = super().register(name)

        def add_with_task(game: E) -> E:
            require(inspect.isclass(game) and issubclass(game, Game), f"The game '{name}' must be a subclass of Game.")
            attributes = {"game_class": game, "__module__": game.__module__, "__doc__": game.__doc__}
            TASKS.register(name)(type(name, (GameSource,), attributes))
            return add(game)

        return add_with_task


GAMES = Games("game")
