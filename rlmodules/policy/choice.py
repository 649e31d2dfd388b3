"""How the next token is chosen. Both samplers call this, so they draw the same tokens from the same logits."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

import torch
from torch import Tensor
from transformers import LogitsProcessorList, TopKLogitsWarper, TopPLogitsWarper

from rlmodules.episodes import Episode, Turn
from rlmodules.errors import RunError, require
from rlmodules.policy.bias import SparseBias
from rlmodules.policy.fusion import fused
from rlmodules.policy.thinking import State, Steer, ThinkingBudget
from rlmodules.transfers import download, upload

BLOCK = 256


@dataclass
class Sampling:
    """How turns are sampled. The model's own `generation_config` has no say.

    Args:
        temperature: Of training rollouts. The loss scores the same distribution.
        top_p: 1 is off. The loss does not replay it.
        top_k: 0 or null is off. The loss does not replay it.
        max_new_tokens: Per turn, thinking included. Null is 256, or more if the task's reference answers need it.
        batch_size: Episodes sampled at once on each rank. It bounds the cache's memory.
        static_shapes: Decode finished rows too, so that a GPU can replay a CUDA graph. Null is true on a GPU.
    """

    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int | None = None
    max_new_tokens: int | None = None
    batch_size: int = 128
    static_shapes: bool | None = None

    def __post_init__(self) -> None:
        require(self.temperature > 0, "model.sampling.temperature must be above 0: greedy rollouts teach nothing.")
        require(0 < self.top_p <= 1, "model.sampling.top_p must be above 0 and at most 1.")
        require((self.top_k or 0) >= 0, "model.sampling.top_k must not be negative.")
        require(self.limit >= 1, "model.sampling.max_new_tokens must be at least 1.")
        require(self.batch_size >= 1, "model.sampling.batch_size must be at least 1.")

    @property
    def limit(self) -> int:
        return 256 if self.max_new_tokens is None else self.max_new_tokens


@dataclass
class Draft:
    """A turn while it is sampled onto the end of its episode."""

    episode: Episode
    slot: int
    """The episode's place in its sampler, the same in every turn."""
    random: Random
    state: State
    done: bool = False
    turn: Turn = field(init=False)

    def __post_init__(self) -> None:
        self.turn = Turn(len(self.episode.token_ids), len(self.episode.token_ids))
        self.episode.turns.append(self.turn)


class Chooser:
    def __init__(
        self,
        sampling: Sampling,
        temperature: float,
        end_ids: tuple[int, ...],
        budget: ThinkingBudget | None,
        train_thinking: bool,
    ) -> None:
        self.sampling, self.temperature, self.max_new_tokens = sampling, temperature, sampling.limit
        self.end_ids, self.budget, self.train_thinking = end_ids, budget, train_thinking
        self.warpers = LogitsProcessorList()
        if sampling.top_k:
            self.warpers.append(TopKLogitsWarper(sampling.top_k))
        if sampling.top_p < 1:
            self.warpers.append(TopPLogitsWarper(sampling.top_p))

    def __call__(self, logits: Tensor, drafts: list[Draft]) -> None:
        """Append one token to each draft, from `logits` [drafts, vocabulary]."""
        self.draw(logits, drafts)[1]()

    def draw(self, logits: Tensor, drafts: list[Draft]) -> tuple[Tensor, Callable[[], None]]:
        """The tokens, still on the device, and a function that waits for them and appends them."""
        steers = [self.budget.steer(draft.state) if self.budget else Steer() for draft in drafts]
        temperature, device = self.temperature or 1.0, logits.device
        blocks, masses, normaliser = _in_blocks(logits, temperature)
        if bias := SparseBias.of([steer.bias for steer in steers], device):
            if blocks.data_ptr() == logits.data_ptr():  # compiled, it copies nothing that stays the same
                blocks = blocks.clone()
            changed = bias.rows, bias.token_ids // BLOCK
            blocks[*changed, bias.token_ids % BLOCK] += bias.values / temperature
            masses[changed] = blocks[changed].logsumexp(dim=-1)
        if self.temperature:
            if self.warpers:
                blocks, masses, _ = _in_blocks(self.warpers(None, blocks.flatten(1)), 1.0)  # type: ignore[arg-type]
            tokens = _draw(blocks, masses, upload([[draft.random.random()] for draft in drafts], device, torch.float64))
        else:
            tokens = blocks.flatten(1).argmax(dim=-1, keepdim=True)
        forced = upload([-1 if steer.forced is None else steer.forced for steer in steers], device)
        token_ids, logprobs = _settle(tokens, forced, logits, temperature, normaliser)
        wait = download(token_ids, logprobs)

        def record() -> None:
            for draft, steer, token, logprob in zip(drafts, steers, *wait(), strict=True):
                if not math.isfinite(logprob):
                    raise RunError("The model's logits are not finite. If training diverged, lower the learning rate.")
                self._append(draft, steer, token, logprob)

        return token_ids, record

    def _append(self, draft: Draft, steer: Steer, token: int, logprob: float) -> None:
        episode, turn, sampled = draft.episode, draft.turn, steer.forced is None
        episode.token_ids.append(token)
        episode.logprobs.append(logprob if sampled else None)
        episode.trained.append(sampled)
        episode.biases.append(steer.bias)
        turn.end += 1
        ended = token in self.end_ids
        if self.budget:
            before = draft.state
            draft.state = before if ended else self.budget.advance(before, token)
            turn.thinking_tokens = draft.state.spent
            turn.forced_close |= before.inside and not sampled
            if not self.train_thinking and (before.inside or draft.state.inside):
                # Only an opening tag's last token shows that the ones before it were a tag.
                masked = 1 if before.inside else 1 + before.held
                episode.trained[-masked:] = [False] * masked
        turn.limit = self.max_new_tokens
        turn.truncated = not ended and turn.end - turn.start == self.max_new_tokens
        draft.done = ended or turn.truncated


@fused
def _in_blocks(logits: Tensor, temperature: float) -> tuple[Tensor, Tensor, Tensor]:
    """The scores in fp32 as [rows, blocks, BLOCK], and the log of each block's and each row's mass."""
    scores = torch.nn.functional.pad(logits, (0, -logits.shape[1] % BLOCK), value=-torch.inf).float()
    blocks = scores.div_(temperature).unflatten(1, (-1, BLOCK))
    masses = blocks.logsumexp(dim=-1)
    return blocks, masses, masses.logsumexp(dim=-1)


@fused
def _settle(
    drawn: Tensor, forced: Tensor, logits: Tensor, temperature: float, normaliser: Tensor
) -> tuple[Tensor, ...]:
    """Each row's token, and the log-prob of the drawn one."""
    drawn = drawn.clamp(max=logits.shape[1] - 1)  # logits that are not finite lead into the padding
    logprobs = (logits.gather(-1, drawn)[:, 0].float() / temperature - normaliser).clamp(max=0)  # against rounding
    return forced.where(forced >= 0, drawn[:, 0]), logprobs


def _draw(blocks: Tensor, masses: Tensor, uniforms: Tensor) -> Tensor:
    """Invert each row's distribution: first a block of the vocabulary, then a token in it. [rows, 1]

    One uniform number per token keeps an episode's draws independent of its batch and device.
    """
    block, uniforms = _invert(masses.softmax(dim=-1), uniforms)
    place, _ = _invert(blocks.take_along_dim(block[..., None], dim=1)[:, 0].softmax(dim=-1), uniforms)
    return block * BLOCK + place


def _invert(weights: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """The interval that each uniform number falls in, and how far into it. An empty interval is never hit."""
    ends = weights.cumsum(dim=-1, dtype=torch.float64)
    points = uniforms * ends[:, -1:]
    index = torch.searchsorted(ends, points, right=True).clamp(max=weights.shape[-1] - 1)
    within = 1 - (ends.gather(-1, index) - points) / weights.gather(-1, index)
    return index, within.clamp(0, 1 - 1e-12)
