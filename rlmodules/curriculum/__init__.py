from rlmodules.curriculum.adaptive import variance_regularized
from rlmodules.curriculum.schedules import Schedule, balanced, classic, cosine, gaussian

__all__ = ["Schedule", "balanced", "classic", "cosine", "gaussian", "variance_regularized"]
