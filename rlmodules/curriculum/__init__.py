from rlmodules.curriculum.schedules import Schedule, balanced, classic, cosine, gaussian

__all__ = ["Schedule", "balanced", "classic", "cosine", "gaussian"]
