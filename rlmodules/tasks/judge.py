"""From an answer to a score. A verifier that fails gives no reward, and does not stop the run."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from rlmodules.episodes import Problem, Score
from rlmodules.errors import ConfigError
from rlmodules.registry import as_function, check_call
from rlmodules.rewards.terms import Rewards
from rlmodules.tasks.level import Level
from rlmodules.workers import Limits, Remote, WorkerError


class Judge:
    def __init__(
        self, levels: list[Level], verifier: Callable[..., Any] | None, rewards: Rewards, limits: Limits
    ) -> None:
        """Without a `verifier`, each level's source verifies."""
        self.levels, self.rewards = levels, rewards
        self.verifier: Remote | None = None
        if verifier:
            check_call(verifier, "verify", "content", "batch_item")
            self.verifier = Remote(partial(as_function, verifier, "verify"), limits)

    def _verdict(self, problem: Problem, answer: str) -> Any:
        if self.verifier:
            return self.verifier.call("__call__", answer, problem.item)
        return self.levels[problem.level].call("verify", answer, problem)

    def __call__(self, problem: Problem, answer: str | None) -> Score:
        if answer is None:
            return self.rewards.of_verdict(None)
        try:
            verdict = self._verdict(problem, answer)
        except WorkerError as error:
            return Score(reward=None, error=f"the verifier {error}")
        except ConfigError, MemoryError:
            raise
        except Exception as error:
            return Score(reward=None, error=f"the verifier raised {error!r}")
        with suppress(TypeError):  # it is no number
            if math.isfinite(verdict):
                return self.rewards.of_verdict(float(verdict))
        return Score(reward=None, error=f"the verifier returned {verdict!r:.80}")
