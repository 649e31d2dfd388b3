"""What the thinking budget adds to sampling: `python -m benchmarks.thinking`.

That is less than the noise between two runs. But a budget acts only where tokens are chosen, so that part is timed.
"""

from collections.abc import Callable
from random import Random
from time import perf_counter

import torch
from torch import Tensor

from benchmarks.workload import WORKLOADS
from rlmodules.episodes import Episode, Problem
from rlmodules.policy import Policy, Sampling, ThinkingBudget
from rlmodules.policy.choice import Chooser, Draft
from rlmodules.policy.loading import Pretrained
from rlmodules.policy.memory import keep_freed_memory
from rlmodules.policy.precision import best_precision, compute_dtype


class TimedChooser(Chooser):
    seconds = 0.0

    def draw(self, logits: Tensor, drafts: list[Draft]) -> tuple[Tensor, Callable[[], None]]:
        start = perf_counter()
        token_ids, record = super().draw(logits, drafts)
        record()
        self.seconds += perf_counter() - start
        return token_ids, lambda: None


def main() -> None:
    workload = WORKLOADS["standard"]
    pretrained, tokens = Pretrained(workload.model), workload.new_tokens
    policy = Policy(pretrained, dtype=compute_dtype(best_precision("cpu")))
    model, tokenizer = policy.sampling_copy(), pretrained.tokenizer
    keep_freed_memory()

    def sample(budget: ThinkingBudget | None) -> tuple[float, float]:
        """The seconds of all of it, and of choosing. No turn ends early."""
        drafts = []
        for slot in range(workload.prompts * workload.group_size):
            question = workload.question(slot // workload.group_size)
            episode = Episode(Problem("benchmark", 0, question, None, {}), slot // workload.group_size)
            episode.observe(tokenizer.encode(question))
            drafts.append(Draft(episode, slot, Random(slot), ThinkingBudget.start("")))
        chooser, start = TimedChooser(Sampling(max_new_tokens=tokens), 1.0, (), budget, True), perf_counter()
        policy.sampler(model, chooser).sample(drafts)
        return perf_counter() - start, chooser.seconds

    budget = ThinkingBudget(tokenizer, tokens - 16, tokens - 8, policy.end_ids)  # bans or boosts at nearly every token
    sample(budget)
    (total, plain), (_, steered) = sample(None), sample(budget)
    print(f"On {torch.get_num_threads()} CPU threads, sampling takes {total:.2f} s, of which choosing {plain:.3f} s.")
    print(f"With a budget, choosing takes {steered:.3f} s, which adds {(steered - plain) / total:.1%}.")


if __name__ == "__main__":
    main()
