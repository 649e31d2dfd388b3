"""Games for two players. Importing the package registers the shipped ones as tasks."""

from rlmodules.tasks.games.connect_four import ConnectFour
from rlmodules.tasks.games.game import Game
from rlmodules.tasks.games.reward_models import REWARD_MODELS, RewardModel
from rlmodules.tasks.games.source import GAMES
from rlmodules.tasks.games.tictactoe import TicTacToe

__all__ = ["GAMES", "REWARD_MODELS", "ConnectFour", "Game", "RewardModel", "TicTacToe"]
