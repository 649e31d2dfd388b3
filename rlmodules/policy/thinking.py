"""The thinking budget: a least and a greatest number of tokens between the thinking tags.

Tags are matched as text, so a tag may be one token or several, and may share a token with its neighbours.
A token that holds part of a tag belongs to the tag, and is not counted.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import LogitsProcessor, PreTrainedTokenizerBase

from rlmodules.episodes import Bias
from rlmodules.errors import require
from rlmodules.rewards.answers import THINK_CLOSE, THINK_OPEN

BOOST_FROM = 0.8  # of max_tokens
BOOST_AT_LIMIT = 5.0  # in logits


@dataclass
class Thinking:
    """The thinking budget of each turn.

    Args:
        min_tokens: Neither the block nor the turn can end sooner. Above 0, the turn starts with the opening tag.
        max_tokens: The block is closed by force here. Null is no limit.
        train: Whether the tokens from the opening tag through the closing tag get a loss.
    """

    min_tokens: int = 0
    max_tokens: int | None = None
    train: bool = True

    def __post_init__(self) -> None:
        require(min(self.min_tokens, self.max_tokens or 0) >= 0, "A thinking budget must not be negative.")
        require(
            self.max_tokens is None or self.min_tokens <= self.max_tokens,
            f"model.thinking.min_tokens ({self.min_tokens}) is above model.thinking.max_tokens ({self.max_tokens}).",
        )


class State(NamedTuple):
    """Where a turn stands after some tokens."""

    inside: bool = False
    opened: bool = False
    tokens: int = 0
    """Thinking tokens so far, over all the turn's blocks, without those in `held`."""
    matched: int = 0
    """How many characters of the next tag the text ends in."""
    held: int = 0
    """How many tokens hold those characters."""

    @property
    def spent(self) -> int:
        return self.tokens + self.held * self.inside

    @property
    def tag(self) -> str:
        return THINK_CLOSE if self.inside else THINK_OPEN

    def after(self, piece: str) -> State:
        """The state after one more token, whose text is `piece`."""
        inside, opened, tokens, matched, held = self
        if not matched and "<" not in piece:
            return State(inside, opened, tokens + inside)
        text = self.tag[:matched] + piece
        before, tag, rest = text.partition(self.tag)
        if tag:
            false_start = held if inside and before else 0
            state = State(not inside, True, tokens + false_start)
            return state.after(rest)._replace(tokens=state.tokens, held=0)
        matched = next(size for size in range(len(self.tag), -1, -1) if text.endswith(self.tag[:size]))
        if matched > len(piece):
            return State(inside, opened, tokens, matched, held + 1)
        return State(inside, opened, tokens + inside * (held + (not matched)), matched, int(matched > 0))


class Steer(NamedTuple):
    forced: int | None = None
    bias: Bias | None = None


class ThinkingBudget(LogitsProcessor):
    """Keeps each row's thinking between `min_tokens` and `max_tokens`.

    Args:
        tokenizer: The model's tokenizer.
        min_tokens: As in `Thinking`.
        max_tokens: As in `Thinking`.
        end_ids: The tokens that end a turn, besides the tokenizer's own.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        min_tokens: int = 0,
        max_tokens: int | None = None,
        end_ids: tuple[int, ...] = (),
    ) -> None:
        Thinking(min_tokens, max_tokens)  # refuses bad limits
        self.min_tokens = min_tokens
        self.max_tokens = math.inf if max_tokens is None else max_tokens
        self.end_ids = {*end_ids, tokenizer.eos_token_id} - {None}
        self.pieces = _pieces(tokenizer)
        self.ids = {piece: token for token, piece in self.pieces.items()}
        require({*THINK_CLOSE, "\n"} <= self.ids.keys(), "This tokenizer cannot spell the thinking tags.")
        added = tokenizer.added_tokens_decoder
        self.markers = {token for token in added if added[token].content not in (THINK_OPEN, THINK_CLOSE)}
        self._bans: dict[int, Bias] = {}
        self._states: dict[tuple[int, ...], State] = {}

    def advance(self, state: State, token: int) -> State:
        return state.after(self.pieces.get(token, ""))

    @staticmethod
    def start(opening: str) -> State:
        """The state after what the chat template and the prefill wrote of the turn, which costs no budget."""
        return State().after(opening)._replace(tokens=0, held=0)

    def steer(self, state: State) -> Steer:
        if not state.inside:
            return Steer(self._next_of_tag(state)) if self.min_tokens and not state.opened else Steer()
        closing = state.matched >= 2 and state.tokens >= self.min_tokens
        if state.spent >= self.max_tokens - 1:  # the forced newline is the last thinking token
            return Steer(self._next_of_tag(state) if closing or state.spent >= self.max_tokens else self.ids["\n"])
        bias = self._banned(state.matched) if state.tokens < self.min_tokens else {}
        if state.spent > BOOST_FROM * self.max_tokens:
            boost = BOOST_AT_LIMIT * (state.spent / self.max_tokens - BOOST_FROM) / (1 - BOOST_FROM)
            boosted = [self._next_of_tag(state)] if closing else [self._next_of_tag(state), self.ids["\n"]]
            bias = dict.fromkeys(boosted, boost) | bias
        return Steer(bias=bias or None)

    def _next_of_tag(self, state: State) -> int:
        """The longest token that goes on spelling the next tag."""
        rest = state.tag[state.matched :]
        return next(self.ids[rest[:size]] for size in range(len(rest), 0, -1) if rest[:size] in self.ids)

    def _banned(self, matched: int) -> Bias:
        """What would end the turn or the block. A tag of several tokens is stopped at `</`, before it is half said."""
        if matched not in self._bans:
            limit = len(THINK_CLOSE) if THINK_CLOSE in self.ids else 2
            state = State(True, True, matched=matched)
            nexts = {token: state.after(piece) for token, piece in self.pieces.items() if matched or "<" in piece}
            closers = {token for token, after in nexts.items() if not after.inside or after.matched >= limit}
            self._bans[matched] = dict.fromkeys(sorted(closers | self.end_ids), -math.inf)
        return self._bans[matched]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        """For `model.generate`. A row that does not continue one of the previous call's starts a new turn."""
        rows = [tuple(row) for row in input_ids.tolist()]
        self._states = {row: self._state_of(row) for row in rows}
        scores = scores.clone()
        for row, row_scores in zip(rows, scores, strict=True):
            forced, bias = self.steer(self._states[row])
            if forced is not None:
                row_scores.fill_(-math.inf)[forced] = 0.0
            elif bias:
                row_scores[list(bias)] += torch.tensor(list(bias.values())).to(scores)
        return scores

    def _state_of(self, row: tuple[int, ...]) -> State:
        if row[:-1] in self._states:
            return self.advance(self._states[row[:-1]], row[-1])
        # The turn began after the template's last marker. Tags before it belong to other messages.
        start = max((place + 1 for place, token in enumerate(row) if token in self.markers), default=0)
        return self.start("".join(self.pieces.get(token, "") for token in row[start:]))


def _pieces(tokenizer: PreTrainedTokenizerBase) -> dict[int, str]:
    """The text of each token. It is decoded after an anchor, since a first token can lose its leading space."""
    anchor = tokenizer.encode("a", add_special_tokens=False)[-1]
    size = len(tokenizer.decode([anchor]))
    texts = tokenizer.batch_decode(
        [[anchor, token] for token in range(len(tokenizer))], clean_up_tokenization_spaces=False
    )
    return {token: text[size:] for token, text in enumerate(texts)}
