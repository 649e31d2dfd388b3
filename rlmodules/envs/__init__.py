from rlmodules.envs.environment import ENVIRONMENTS, Brief, Cue, Environment, Match, SingleTurn, Solo

__all__ = ["ENVIRONMENTS", "Brief", "Cue", "Environment", "Match", "SingleTurn", "Solo"]
