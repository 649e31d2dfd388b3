"""The plain data that every layer speaks."""

import math
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, TypedDict

Bias = dict[int, float]
"""What the thinking budget added to the logits at one position, by token id. A ban is -inf."""


class Message(TypedDict):
    role: str
    content: str


@dataclass
class Problem:
    task: str
    level: int
    question: str
    answer: str | None
    metadata: dict[str, Any]

    @property
    def item(self) -> dict[str, Any]:
        """As a user's verifier or prompt sees it."""
        return {"question": self.question, "answer": self.answer, "metadata": self.metadata}


@dataclass
class Batch:
    """The problems of one step or of one evaluation batch, over all ranks."""

    problems: list[Problem]
    start: int = 0
    """The number of the first problem: evaluation counts on across batches."""


@dataclass
class Score:
    correct: bool = False
    reward: float | None = 0.0
    """None if the verifier failed. Such an episode is counted, and left out of baselines and the loss."""
    terms: dict[str, float] = field(default_factory=dict)
    """The parts of the reward, before weighting."""
    error: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    """More figures to average and log, such as failed commands or wins."""
    turn_rewards: list[float] = field(default_factory=list)
    """What each turn earned, for the logs."""
    returns: list[float] = field(default_factory=list)
    """If set, each turn's advantage comes from its own return, and not from `reward`."""

    def __post_init__(self) -> None:
        if self.reward is None or not math.isfinite(self.reward):
            self.correct, self.reward, self.error = False, None, self.error or f"the reward was {self.reward}"
        else:  # a plugin may hand in numpy's types, which the logs cannot hold
            self.correct, self.reward = bool(self.correct), float(self.reward)


@dataclass
class Turn:
    """One reply of the model: `token_ids[start:end]` of its episode."""

    start: int
    end: int
    thinking_tokens: int = 0
    forced_close: bool = False
    truncated: bool = False
    limit: int = 0
    """The most tokens that it could have had."""
    advantage: float = 0.0


@dataclass
class Episode:
    """One attempt at a problem, as a stream of tokens that only ever grows."""

    problem: Problem
    group: int
    messages: list[Message] = field(default_factory=list)
    """The prompt, with its worked examples, then the turns and what the environment said between them."""
    turns: list[Turn] = field(default_factory=list)
    score: Score = field(default_factory=Score)

    # One entry per token of the stream.
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float | None] = field(default_factory=list)
    """The sampler's log_softmax(logits / T), before any bias, top-k or top-p. None where nothing was sampled."""
    trained: list[bool] = field(default_factory=list)
    biases: list[Bias | None] = field(default_factory=list)

    # One entry per trained token.
    advantages: list[float] = field(default_factory=list)
    reference_logprobs: list[float] = field(default_factory=list)

    player: int = 0
    attempt: int = 0
    """Its place in its group. The players of one match share it."""
    penalty: float = 0.0
    """Taken off the reward before advantages are computed."""

    def observe(self, token_ids: list[int]) -> None:
        """Append tokens that the model reads but did not write."""
        self.token_ids += token_ids
        self.logprobs += [None] * len(token_ids)
        self.trained += [False] * len(token_ids)
        self.biases += [None] * len(token_ids)

    @property
    def replies(self) -> list[str]:
        """The text of each turn, thinking included."""
        said = [message["content"] for message in self.messages if message["role"] == "assistant"]
        return said[len(said) - len(self.turns) :]

    @property
    def trained_positions(self) -> list[int]:
        return list(compress(range(len(self.trained)), self.trained))

    @property
    def unbiased_logprobs(self) -> list[float]:
        """The sampler's, per trained token. They leave out the thinking budget's bias, so a biased one is NaN."""
        pairs = compress(zip(self.logprobs, self.biases, strict=True), self.trained)
        return [math.nan if bias or logprob is None else logprob for logprob, bias in pairs]

    @property
    def advantage(self) -> float:
        """The mean over trained tokens."""
        return sum(self.advantages) / max(len(self.advantages), 1)

    @property
    def trainable(self) -> bool:
        return self.score.reward is not None and any(self.trained)


Group = list[Episode]
"""The episodes of one problem in one step."""


def is_flat(group: Group) -> bool:
    """Whether each player's episodes all did equally well, which leaves nothing to learn from comparing them."""
    results = {(e.player, e.score.reward, *e.score.returns) for e in group if e.score.reward is not None}
    return len(results) == len({player for player, *_ in results})
