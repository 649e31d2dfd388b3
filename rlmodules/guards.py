"""Stops a run that is silently learning the wrong thing, or nothing."""

import torch
from lightning.pytorch.utilities import rank_zero_warn

from rlmodules.episodes import Episode
from rlmodules.errors import RunError

PATIENCE = 3  # steps in a row
GAP_LIMITS = {torch.float32: 0.02, torch.float16: 0.25, torch.bfloat16: 0.25}


class Guards:
    def __init__(self, dtype: torch.dtype, temperature: float) -> None:
        # A low temperature magnifies rounding errors in the logits.
        self.gap_limit = GAP_LIMITS[dtype] / min(temperature, 1)
        self.gap_steps = self.failing_steps = 0
        self.warned = False

    def check_gap(self, gap: float | None) -> None:
        if gap is None:
            return
        self.gap_steps = 0 if gap <= self.gap_limit else self.gap_steps + 1
        if self.gap_steps == PATIENCE:
            raise RunError(
                f"train/logprob_gap was above {self.gap_limit:.3g} for {PATIENCE} steps (now {gap:.3g}). The trainer "
                "scores another distribution than the sampler draws from, so the gradient is wrong. Try "
                "--trainer.precision 32-true if the model is sensitive to rounding, or --model.fast_path false."
            )

    def check_verifier(self, episodes: list[Episode]) -> None:
        """An episode with no answer never reaches the verifier, so it shows nothing either way."""
        errors = [episode.score.error for episode in episodes if episode.score.reward is None]
        if any(episode.score.reward is not None and episode.score.terms.get("format", 1) for episode in episodes):
            self.failing_steps = 0
        elif errors:
            self.failing_steps += 1
        if self.failing_steps == PATIENCE:
            raise RunError(f"The verifier failed on every answer for {PATIENCE} steps: {errors[0]}")
        if errors and not self.warned:
            self.warned = True
            rank_zero_warn(f"{len(errors)} episodes have no reward: {errors[0]}. See train/verifier_failures.")
