"""The loop that joins text and tokens: the policy takes turns in environments until every episode has a score."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from random import Random
from statistics import median_low

from rlmodules.envs import Cue, Match
from rlmodules.episodes import Episode, Group, Problem, Score
from rlmodules.errors import ConfigError, require
from rlmodules.policy import Policy, Sampling, Thinking, ThinkingBudget
from rlmodules.policy.chat import Chat
from rlmodules.policy.choice import Chooser, Draft
from rlmodules.policy.loading import Pretrained
from rlmodules.policy.memory import out_of_memory
from rlmodules.policy.samplers import Sampler
from rlmodules.rewards.answers import THINK_CLOSE, THINK_OPEN, without_thinking
from rlmodules.seeds import derive_seed
from rlmodules.tasks import Task
from rlmodules.tasks.rows import Row
from rlmodules.workers import concurrently

SPARE_TOKENS = 64  # in a turn whose length is not set, besides the budget and the longest reference answer


@dataclass
class Attempt:
    """A match while it is played, with an episode for each player who has had a cue."""

    problem: Problem
    group: int
    number: int
    match: Match
    episodes: dict[int, Episode] = field(default_factory=dict)
    speaker: Episode = field(init=False)


class Rollout:
    def __init__(
        self, task: Task, pretrained: Pretrained, chat: Chat, sampling: Sampling, thinking: Thinking | None
    ) -> None:
        self.new_match = task.match
        self.task, self.pretrained, self.chat, self.sampling, self.thinking = task, pretrained, chat, sampling, thinking
        self.budget: ThinkingBudget | None = None
        budget = max(thinking.min_tokens, thinking.max_tokens or 0) if thinking else 0
        start = ThinkingBudget.start(chat.opening)
        tags = [*chat.tokenizer.tokenize(tag) for tag in (THINK_OPEN, THINK_CLOSE)[start.opened :]]
        thought = budget + len(tags) if budget or start.inside else 0
        if sampling.max_new_tokens is None:  # from the same problems in every command, so that all agree
            levels = [(part, level.number) for part in task.parts.values() for level in part.all_levels]
            longest = max(self._answer_tokens(part.problem(level, n)) for part, level in levels for n in range(8))
            self.sampling = replace(sampling, max_new_tokens=max(sampling.limit, thought + longest + SPARE_TOKENS))
        self.answer_room = self.sampling.limit - thought
        require(
            self.answer_room > 0,
            f"A thinking budget of {budget} tokens, with {len(tags)} for its tags, leaves no room for an answer "
            f"within model.sampling.max_new_tokens ({self.sampling.limit}).",
        )

    def _answer_tokens(self, problem: Problem) -> int:
        return len(self.chat.tokenizer.tokenize(self.task.reference_reply(problem)))

    def with_budget(self, max_tokens: int) -> Rollout:
        """Another limit on thinking. The tags keep their room at 0 too, since the model may still open a block."""
        require(self.thinking, "data.eval_budgets needs thinking, but model.thinking is null.")
        assert self.thinking
        old = self.thinking.min_tokens if self.thinking.max_tokens is None else self.thinking.max_tokens
        thinking = replace(self.thinking, min_tokens=min(self.thinking.min_tokens, max_tokens), max_tokens=max_tokens)
        sampling = replace(self.sampling, max_new_tokens=self.sampling.limit - old + max_tokens)
        return Rollout(self.task, self.pretrained, self.chat, sampling, thinking)

    def check(self, problems: list[Problem]) -> None:
        """Before the model loads: these prompts must fit in its context, and their answers in a turn."""
        lengths: defaultdict[str, list[int]] = defaultdict(list)
        for problem in problems:
            with closing(self.new_match(problem)) as match:
                self._cue(Attempt(problem, 0, 0, match), match.start())
            lengths[self.task.level_of(problem).title].append(self._answer_tokens(problem))
        for title, tokens in lengths.items():
            require(
                median_low(tokens) <= self.answer_room,
                f"{title} has reference answers of {min(tokens)} to {max(tokens)} tokens, but after the thinking "
                f"budget a turn has room for {self.answer_room}. Raise model.sampling.max_new_tokens to "
                f"{self.sampling.limit - self.answer_room + max(tokens)}, or leave the level out.",
            )

    def __call__(
        self, policy: Policy, problems: dict[int, Problem], group_size: int, temperature: float, seed: int
    ) -> list[Group]:
        """One group per problem. An episode's draws depend only on `seed`, its problem's key and its place."""
        chooser = self._chooser(policy, temperature)
        groups: dict[int, Group] = {key: [] for key in problems}
        places = [(key, number) for key in problems for number in range(group_size)]
        wave = self.sampling.batch_size // group_size * group_size or self.sampling.batch_size
        with out_of_memory("sampling", "Lower model.sampling.batch_size or model.sampling.max_new_tokens."):
            model = policy.sampling_copy()
            for start in range(0, len(places), wave):
                with ExitStack() as open_matches:
                    attempts = []
                    for key, number in places[start : start + wave]:
                        match = self.new_match(problems[key], derive_seed(seed, "environment", key, number))
                        attempts.append(Attempt(problems[key], key, number, open_matches.enter_context(closing(match))))
                    self._play(attempts, lambda: policy.sampler(model, chooser), seed)
                for attempt in attempts:
                    groups[attempt.group] += [episode for episode in attempt.episodes.values() if episode.turns]
        return list(groups.values())

    def _chooser(self, policy: Policy, temperature: float) -> Chooser:
        thinking = self.thinking
        if thinking and not self.budget:
            self.budget = ThinkingBudget(self.chat.tokenizer, thinking.min_tokens, thinking.max_tokens, policy.end_ids)
        return Chooser(self.sampling, temperature, policy.end_ids, self.budget, not thinking or thinking.train)

    def _play(self, attempts: list[Attempt], new_sampler: Callable[[], Sampler], seed: int) -> None:
        """All live attempts take a turn together. Episodes that begin in the same round share a sampler."""
        opening = ThinkingBudget.start(self.chat.opening)
        seats: dict[int, tuple[Sampler, int, Random]] = {}
        live = [attempt for attempt in attempts if self._cue(attempt, attempt.match.start())]
        while live:
            sampler = new_sampler()
            for slot, e in enumerate(attempt.speaker for attempt in live if not attempt.speaker.turns):
                place = (e.group, e.attempt, e.player) if e.player else (e.group, e.attempt)
                seats[id(e)] = sampler, slot, Random(derive_seed(seed, *place))
            drafts: defaultdict[Sampler, list[Draft]] = defaultdict(list)
            for attempt in live:
                sampler, slot, random = seats[id(attempt.speaker)]
                drafts[sampler].append(Draft(attempt.speaker, slot, random, opening))
            for sampler in drafts:
                sampler.sample(drafts[sampler])
            replies = [(attempt.match, self._reply(attempt.speaker)) for attempt in live]
            outcomes = concurrently(lambda pair: pair[0].step(pair[1]), replies)
            live = [attempt for attempt, outcome in zip(live, outcomes, strict=True) if self._cue(attempt, outcome)]

    def _reply(self, episode: Episode) -> str:
        """Record the last turn as a message, and return what of it is visible."""
        turn = episode.turns[-1]
        text_end = turn.end if turn.truncated else turn.end - 1
        reply = self.chat.opening + self.chat.decode(episode.token_ids[turn.start : text_end])
        episode.messages.append({"role": "assistant", "content": reply})
        return without_thinking(reply)

    def _cue(self, attempt: Attempt, outcome: Cue | dict[int, Score]) -> bool:
        """Give the next player their messages, or every player their score. True if the attempt goes on."""
        if not isinstance(outcome, Cue):
            for player, episode in attempt.episodes.items():
                episode.score = outcome[player]
                episode.score = self.task.final_score(episode)
            return False
        if outcome.player not in attempt.episodes:
            new = Episode(attempt.problem, attempt.group, player=outcome.player, attempt=attempt.number)
            attempt.speaker = attempt.episodes[outcome.player] = self._prompted(new, outcome)
            return True
        attempt.speaker = episode = attempt.episodes[outcome.player]
        [message] = outcome.messages
        observation = self.chat.observation(message["content"], episode.token_ids[-1])
        if not self._has_room(len(episode.token_ids) + len(observation)):
            episode.turns[-1].truncated = True
            return self._cue(attempt, attempt.match.cut_short())
        episode.messages.append(message)
        episode.observe(observation)
        return True

    def _prompted(self, episode: Episode, cue: Cue) -> Episode:
        episode.messages = self.chat.first_messages(cue.messages)
        episode.observe(self.chat.prompt(episode.messages))
        if self._has_room(len(episode.token_ids)):
            return episode
        problem = episode.problem
        fault = (
            f"is too long: its {len(episode.token_ids)} tokens and model.sampling.max_new_tokens "
            f"({self.sampling.limit}) exceed the model's context of {self.pretrained.context} tokens. "
            "Shorten the prompt or lower the latter."
        )
        if isinstance(problem.metadata, Row):
            raise problem.metadata.error(f"the prompt for this question {fault}")
        raise ConfigError(f"A prompt of level {problem.level} of {problem.task} {fault}")

    def _has_room(self, length: int) -> bool:
        return length + self.sampling.limit <= self.pretrained.context
