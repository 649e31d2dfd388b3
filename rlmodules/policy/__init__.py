from rlmodules.policy.adapters import LoRA
from rlmodules.policy.choice import Sampling
from rlmodules.policy.policy import Policy
from rlmodules.policy.thinking import Thinking, ThinkingBudget

__all__ = ["LoRA", "Policy", "Sampling", "Thinking", "ThinkingBudget"]
