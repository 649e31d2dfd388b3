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
        model: A hub id or a folder.
        prompts: Prompts per step. Beyond the chat template's header, they share no prefix.
        prompt_tokens: The length of each prompt, with the chat template.
        group_size: Episodes per prompt.
        new_tokens: The most tokens in a reply.
        kl_coef: The weight of the KL term.
    """

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    prompts: int = 4
    prompt_tokens: int = 240
    group_size: int = 8
    new_tokens: int = 128
    kl_coef: float = 0.04

    @cached_property
    def _tokenizer(self) -> Any:
        return AutoTokenizer.from_pretrained(self.model)

    def question(self, number: int) -> str:
        """Countdown puzzles in reasoning-gym's own words, cut to length."""
        tokenizer = self._tokenizer
        empty = tokenizer.apply_chat_template([{"role": "user", "content": ""}], add_generation_prompt=True)
        ending = "\nSolve the first puzzle. Reason step by step."
        room = self.prompt_tokens - len(empty["input_ids"]) - len(tokenizer.encode(ending, add_special_tokens=False))
        puzzles = reasoning_gym.create_dataset("countdown", seed=1000 * number)
        token_ids = tokenizer.encode(f"{number}. ", add_special_tokens=False)
        for index in count():
            if len(token_ids) >= room:
                break
            token_ids += tokenizer.encode(puzzles[index]["question"], add_special_tokens=False)
        return tokenizer.decode(token_ids[:room]) + ending


def reward(reply: str) -> float:
    """A hash of the text, so that no group is flat and neither trainer can skip one."""
    return zlib.crc32(reply.encode()) / 2**32
