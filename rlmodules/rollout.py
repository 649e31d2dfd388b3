"""The loop that joins text and tokens: the policy takes turns in environments until every episode has a score."""

from random import Random

from rlmodules.envs import Environment
from rlmodules.episodes import Episode, Group, Problem, Score
from rlmodules.errors import require
from rlmodules.policy import Policy, Sampling, Thinking, ThinkingBudget
from rlmodules.policy.chat import Chat
from rlmodules.policy.choice import Chooser, Draft
from rlmodules.policy.hardware import out_of_memory
from rlmodules.policy.loading import Pretrained
from rlmodules.policy.samplers import Sampler
from rlmodules.rewards.answers import THINK_CLOSE, THINK_OPEN, without_thinking
from rlmodules.seeds import derive_seed
from rlmodules.tasks import Task


class Rollout:
    def __init__(
        self, task: Task, pretrained: Pretrained, chat: Chat, sampling: Sampling, thinking: Thinking | None
    ) -> None:
        self.task, self.pretrained, self.chat, self.sampling, self.thinking = task, pretrained, chat, sampling, thinking
        self.budget: ThinkingBudget | None = None
        if thinking and (budget := max(thinking.min_tokens, thinking.max_tokens or 0)):
            tags = chat.tokenizer.tokenize(THINK_CLOSE if THINK_OPEN in chat.opening else THINK_OPEN + THINK_CLOSE)
            require(
                budget + len(tags) < sampling.max_new_tokens,
                f"A thinking budget of {budget} tokens, with {len(tags)} for its tags, leaves no room for an answer "
                f"within model.sampling.max_new_tokens ({sampling.max_new_tokens}).",
            )

    def __call__(
        self, policy: Policy, problems: dict[int, Problem], group_size: int, temperature: float, seed: int
    ) -> list[Group]:
        """One group per problem. An episode's draws depend only on `seed`, its problem's key and its place."""
        chooser = self._chooser(policy, temperature)
        groups = [[Episode(problem, number) for _ in range(group_size)] for number, problem in problems.items()]
        wave = max(self.sampling.batch_size // group_size, 1)
        with out_of_memory("sampling", "Lower model.sampling.batch_size or model.sampling.max_new_tokens."):
            model = policy.sampling_copy()
            for start in range(0, len(groups), wave):
                self._play(policy.sampler(model, chooser), groups[start : start + wave], seed)
        return groups

    def _chooser(self, policy: Policy, temperature: float) -> Chooser:
        thinking = self.thinking
        if thinking and not self.budget:
            self.budget = ThinkingBudget(self.chat.tokenizer, thinking.min_tokens, thinking.max_tokens, policy.end_ids)
        return Chooser(self.sampling, temperature, policy.end_ids, self.budget, not thinking or thinking.train)

    def begin(self, episode: Episode) -> Environment:
        """Give an empty episode its prompt."""
        environment = self.task.environment(episode.problem)
        episode.messages = self.chat.first_messages(environment.start())
        episode.observe(self.chat.prompt(episode.messages))
        require(
            self._has_room(len(episode.token_ids)),
            f"A prompt of level {episode.problem.level} is too long: its {len(episode.token_ids)} tokens and "
            f"model.sampling.max_new_tokens ({self.sampling.max_new_tokens}) exceed the model's context of "
            f"{self.pretrained.context} tokens. Shorten the prompt or lower max_new_tokens.",
        )
        return environment

    def _has_room(self, length: int) -> bool:
        return length + self.sampling.max_new_tokens <= self.pretrained.context

    def _play(self, sampler: Sampler, groups: list[Group], seed: int) -> None:
        episodes = [episode for group in groups for episode in group]
        randoms = [Random(derive_seed(seed, e.group, place)) for group in groups for place, e in enumerate(group)]
        live = {slot: self.begin(episode) for slot, episode in enumerate(episodes)}
        opening = ThinkingBudget.start(self.chat.opening)
        while live:
            sampler.sample([Draft(episodes[slot], slot, randoms[slot], opening) for slot in live])
            live = {slot: environment for slot, environment in live.items() if self._step(episodes[slot], environment)}

    def _step(self, episode: Episode, environment: Environment) -> bool:
        """Hand the last turn to the environment. True if the episode goes on."""
        turn = episode.turns[-1]
        text_end = turn.end if turn.truncated else turn.end - 1
        reply = self.chat.opening + self.chat.decode(episode.token_ids[turn.start : text_end])
        episode.messages.append({"role": "assistant", "content": reply})
        outcome = environment.step(without_thinking(reply))
        if isinstance(outcome, Score):
            episode.score = outcome
            return False
        observation = self.chat.observation(outcome, episode.token_ids[-1])
        if not self._has_room(len(episode.token_ids) + len(observation)):
            episode.score, turn.truncated = environment.cut_short(), True
            return False
        episode.messages.append({"role": "user", "content": outcome})
        episode.observe(observation)
        return True
