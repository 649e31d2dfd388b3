"""What both trainers are given: the model, the prompts and the reward."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import reasoning_gym
from transformers import AutoTokenizer


@dataclass
class Workload:
    """One step's work.

    Args:
        model: A hub id, a folder, or `qwen2.5-1.5b` or `qwen3-4b` for that shape with random weights.
        prompts: Prompts per step. Beyond the chat template's header, they share no prefix.
        prompt_tokens: The length of each prompt, with the chat template.
        group_size: Episodes per prompt.
        new_tokens: The most tokens in a turn.
        exact: No turn ends before `new_tokens`.
        kl_coef: The weight of the KL term.
        lora_rank: Null trains every weight.
        turns: Above 1, the rival is our own stock path, since TRL's trainer plays no such episodes.
        observation_tokens: Between turns.
    """

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    prompts: int = 4
    prompt_tokens: int = 240
    group_size: int = 8
    new_tokens: int = 128
    exact: bool = False
    kl_coef: float = 0.04
    lora_rank: int | None = None
    turns: int = 1
    observation_tokens: int = 24

    @cached_property
    def _tokenizer(self) -> Any:
        return AutoTokenizer.from_pretrained(self.model)

    def question(self, number: int) -> str:
        tokenizer = self._tokenizer
        empty = tokenizer.apply_chat_template([{"role": "user", "content": ""}], add_generation_prompt=True)
        ending = "\nSolve the first puzzle. Reason step by step."
        room = self.prompt_tokens - len(empty["input_ids"]) - len(tokenizer.encode(ending, add_special_tokens=False))
        return self._puzzles(number, room) + ending

    def observation(self, reply: str) -> str:
        return f"{zlib.crc32(reply.encode()) % 10}{self._observation}"

    @cached_property
    def _observation(self) -> str:
        return self._puzzles(0, self.observation_tokens - 1)

    def _puzzles(self, number: int, tokens: int) -> str:
        """Countdown puzzles in reasoning-gym's own words, cut to length."""
        puzzles = reasoning_gym.create_dataset("countdown", seed=1000 * number)
        token_ids = self._tokenizer.encode(f"{number}. ", add_special_tokens=False)
        for index in count():
            if len(token_ids) >= tokens:
                break
            token_ids += self._tokenizer.encode(puzzles[index]["question"], add_special_tokens=False)
        return self._tokenizer.decode(token_ids[:tokens])


WORKLOADS = {
    "standard": Workload(),
    "long_prompts": Workload(prompts=2, prompt_tokens=1000, new_tokens=32),
    "long_replies": Workload(prompts=2, prompt_tokens=100, new_tokens=512, exact=True),
    "lora": Workload("HuggingFaceTB/SmolLM2-360M-Instruct", lora_rank=16),
    "turns": Workload(turns=4, new_tokens=24),
    "qwen2.5-1.5b": Workload("qwen2.5-1.5b", prompts=8, new_tokens=512, exact=True),
    "qwen3-4b": Workload("qwen3-4b", prompts=8, new_tokens=512, exact=True, lora_rank=32),
}


def reward(reply: str) -> float:
    """A hash of the text, so that no group is flat and neither trainer can skip one."""
    return zlib.crc32(reply.encode()) / 2**32
