from rlmodules.envs.environment import Environment, SingleTurn

__all__ = ["Environment", "SingleTurn"]
