"""Two ways to sample turns: on our shared-prefix cache, and with stock `model.generate`."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList

from rlmodules.policy.cache import Cache, Prefill
from rlmodules.policy.choice import Chooser, Draft
from rlmodules.policy.extension import Extension
from rlmodules.policy.precision import autocast
from rlmodules.policy.static import StaticStep
from rlmodules.policy.tree import split_into_trees


class Sampler(ABC):
    """Serves one set of episodes, from their first turn to their last."""

    def __init__(self, model: Any, chooser: Chooser, tokens_per_pack: int, dtype: torch.dtype) -> None:
        self.model, self.chooser, self.tokens_per_pack, self.dtype = model, chooser, tokens_per_pack, dtype
        self.device = model.get_input_embeddings().weight.device

    def sample(self, drafts: list[Draft]) -> None:
        """Finish each draft. The first call has one draft per slot, in order; a later call has some of those slots."""
        with torch.inference_mode(), autocast(self.device, self.dtype):
            self._sample(drafts)

    @abstractmethod
    def _sample(self, drafts: list[Draft]) -> None: ...


class SharedPrefixSampler(Sampler):
    """Puts each token through the model once, however many episodes or turns follow it."""

    cache: Cache | None = None

    def _sample(self, drafts: list[Draft]) -> None:
        if self.cache is None:
            self.cache = Cache([draft.episode.token_ids for draft in drafts], self.device)
        static = self.chooser.sampling.static_shapes
        if static is None:  # a short turn ends before a graph has paid for its capture
            static = self.device.type == "cuda" and self.chooser.max_new_tokens >= 16
        (self._decode_every_slot if static else self._decode_live_slots)(self.cache, drafts)

    def _decode_live_slots(self, cache: Cache, drafts: list[Draft]) -> None:
        while drafts := [draft for draft in drafts if not draft.done]:
            self.chooser(self._next_logits(cache, drafts), drafts)

    def _decode_every_slot(self, cache: Cache, drafts: list[Draft]) -> None:
        """A token's forward pass is queued before the host reads the token, so the device never waits for the host."""
        grown = max(draft.turn.start - cache.starts[draft.slot] for draft in drafts)
        cache.reserve(int(grown) + self.chooser.max_new_tokens)
        logits = self._next_logits(cache, drafts)
        step = StaticStep(self.model, cache)
        slots = np.array([draft.slot for draft in drafts])
        while True:
            token_ids, record = self.chooser.draw(logits, drafts)
            hidden = step(slots, token_ids)
            record()
            if not (drafts := [draft for draft in drafts if not draft.done]):
                return
            slots = np.array([draft.slot for draft in drafts])
            cache.lengths[slots] += 1
            logits = self.model.get_output_embeddings()(hidden[cache.tensor(slots)])

    def _next_logits(self, cache: Cache, drafts: list[Draft]) -> Tensor:
        """[drafts, vocabulary]. Of episodes that are alike so far, one goes through the model."""
        alike: dict[tuple[int, ...], Draft] = {}
        leaders = [
            alike.setdefault((int(cache.prompt_of[d.slot]), *d.episode.token_ids[cache.starts[d.slot] :]), d)
            for d in drafts
        ]
        distinct = list(alike.values())
        hidden = self._extend(cache, distinct) if cache.layers else self._prefill(cache)
        logits = self.model.get_output_embeddings()(hidden)
        if len(distinct) == len(drafts):
            return logits
        sources = np.array([leader.slot for leader in leaders])
        cache.catch_up(np.array([draft.slot for draft in drafts]), sources)
        rows = {draft.slot: row for row, draft in enumerate(distinct)}
        return logits[cache.tensor(np.array([rows[leader.slot] for leader in leaders]))]

    def _prefill(self, cache: Cache) -> Tensor:
        """The hidden state at the end of each distinct prompt."""
        last: dict[int, Tensor] = {}
        for numbers in split_into_trees(cache.prompts, self.tokens_per_pack):
            last.update(zip(numbers, Prefill(cache, numbers).run(self.model), strict=True))
        return torch.stack([last[number] for number in sorted(last)])

    def _extend(self, cache: Cache, drafts: list[Draft]) -> Tensor:
        """Feed what the cache lacks of each episode, and return the hidden state at its end."""
        width = max(self.tokens_per_pack // cache.cells, 1)
        last: dict[int, Tensor] = {}
        pending = drafts
        while pending:
            new = [draft.episode.token_ids[cache.lengths[draft.slot] :][:width] for draft in pending]
            slots, counts = [draft.slot for draft in pending], np.array([len(tokens) for tokens in new])
            layout = Extension.of(cache, np.array(slots), counts)
            hidden = layout.hidden_states(self.model, cache.tensor(np.concatenate(new)), layout.positions)
            last.update(zip(slots, hidden, strict=True))
            pending = [draft for draft in pending if cache.lengths[draft.slot] < len(draft.episode.token_ids)]
        return torch.stack([last[draft.slot] for draft in drafts])


class StockSampler(Sampler):
    """Serves any architecture. Every turn prefills every episode again, padded on the left."""

    def _sample(self, drafts: list[Draft]) -> None:
        streams = [torch.tensor(draft.episode.token_ids) for draft in drafts]
        end_ids = list(self.chooser.end_ids)
        input_ids, attention_mask = (
            torch.nn.utils.rnn.pad_sequence(rows, True, padding, padding_side="left").to(self.device)
            for rows, padding in ((streams, end_ids[0]), ([torch.ones_like(stream) for stream in streams], 0))
        )
        # `generate` fills whatever we leave unset from the model's own config, so that one goes.
        self.model.generation_config = GenerationConfig(
            do_sample=False, max_new_tokens=self.chooser.max_new_tokens, eos_token_id=end_ids, pad_token_id=end_ids[0]
        )
        processors = LogitsProcessorList([_Choose(self.chooser, drafts)])
        self.model.generate(input_ids=input_ids, attention_mask=attention_mask, logits_processor=processors)


class _Choose(LogitsProcessor):
    """Makes the choice, and leaves greedy decoding only that token."""

    def __init__(self, chooser: Chooser, drafts: list[Draft]) -> None:
        self.chooser, self.drafts = chooser, drafts

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Any:
        if rows := [row for row, draft in enumerate(self.drafts) if not draft.done]:
            self.chooser(scores[rows], [self.drafts[row] for row in rows])
        chosen = torch.tensor([[draft.episode.token_ids[-1]] for draft in self.drafts], device=scores.device)
        return torch.full_like(scores, -math.inf).scatter_(-1, chosen, 0.0)
