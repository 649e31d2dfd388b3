"""What a step or an evaluation reports, overall and per level."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse
from math import fsum, isnan
from statistics import fmean
from time import perf_counter

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor
from torchmetrics import Metric

from rlmodules.distributed import gather
from rlmodules.episodes import Episode, Group, is_flat
from rlmodules.evaluation import results
from rlmodules.objectives import Tokens
from rlmodules.objectives.kl import k3
from rlmodules.transfers import upload

Metrics = dict[str, float]


def prefixed(prefix: str, metrics: Metrics) -> Metrics:
    return {f"{prefix}/{name}": value for name, value in metrics.items()}


def log_step(module: LightningModule, metrics: Metrics) -> None:
    """Without a logger, callbacks get them directly: `log_dict` takes 0.4 ms for each, and a level has about ten."""
    if module.loggers:
        module.log_dict(metrics, batch_size=1)
        return
    tensors = dict(zip(metrics, torch.tensor([*metrics.values()]), strict=True))
    module.trainer.callback_metrics.update(tensors)
    module.trainer.logged_metrics.update(tensors)


class Scopes:
    """The suffixes under which a level's metrics are logged: overall, per task of a mixture, and per level."""

    def __init__(self, levels: list[tuple[str, int]]) -> None:
        """`levels` are the trained ones, each as its task and its number."""
        self.levels, self.mixed = levels, len({task for task, _ in levels}) > 1

    def __call__(self, task: str, level: int) -> tuple[str, ...]:
        return ("", f"/{task}", f"/{task}/level_{level}") if self.mixed else ("", f"/level_{level}")


def episode_metrics(episodes: list[Episode], scopes: Scopes) -> Metrics:
    """Means over episodes. One whose verifier failed has no reward, and counts as not correct."""
    values: defaultdict[str, list[float]] = defaultdict(list)
    for episode in episodes:
        score, turns = episode.score, episode.turns
        by_level = {"accuracy": float(score.correct), **score.metrics}
        if score.reward is not None:
            by_level["reward"] = score.reward
            by_level |= prefixed("reward", score.terms)
        if episode.advantages:
            by_level |= {"advantage": (advantage := episode.advantage), "abs_advantage": abs(advantage)}
        overall = {
            "turns": len(turns),
            "tokens": sum(turn.end - turn.start for turn in turns),
            "thinking_tokens": sum(turn.thinking_tokens for turn in turns),
            "forced_closes": any(turn.forced_close for turn in turns),
            "truncations": any(turn.truncated for turn in turns),
            "verifier_failures": score.reward is None,
        }
        for scope in scopes(episode.problem.task, episode.problem.level):
            for name, value in (by_level if scope else by_level | overall).items():
                values[name + scope].append(value)
    return {name: fmean(values[name]) for name in sorted(values)}


def evaluation_metrics(episodes: list[Episode], scopes: Scopes) -> Metrics:
    metrics = episode_metrics(episodes, scopes)
    for scope, result in results(episodes, scopes).items():
        metrics |= {f"pass@{k}{scope}": estimate.mean for k, estimate in result.pass_at.items() if k > 1}
    return metrics


def group_metrics(groups: list[Group], scopes: Scopes) -> Metrics:
    drawn = [(group[0].problem.task, group[0].problem.level) for group in groups]
    shares = {f"share{scopes(*level)[-1]}": drawn.count(level) / len(groups) for level in scopes.levels}
    return shares | {"flat_groups": fmean(map(is_flat, groups))}


def entropy(mine: list[Episode]) -> Metrics:
    """A sampled token's -log p is an unbiased estimate of the entropy. It is free, and covers skipped episodes too.

    Each rank reads the tokens of its own episodes alone.
    """
    logprobs = [*filterfalse(isnan, episode.unbiased_logprobs) for episode in mine]
    sums, counts = zip(*gather([(fsum(logprobs), len(logprobs))]), strict=True)
    return {"entropy": -fsum(sums) / sum(counts)} if any(counts) else {}


class TokenMetrics(Metric):
    """The loss, the KL and the sampler's gap to the trainer, over all packs and ranks."""

    sums: Tensor

    def __init__(self, scopes: Scopes) -> None:
        super().__init__()
        self.scopes, self.row_of = scopes, {level: row for row, level in enumerate(scopes.levels)}
        self.add_state("sums", torch.zeros(len(self.row_of), 5), dist_reduce_fx="sum")

    def update(self, pack: list[Episode], tokens: Tokens, losses: Tensor) -> None:
        rows = [self.row_of[episode.problem.task, episode.problem.level] for episode in pack]
        levels = upload(np.repeat(rows, tokens.lengths), losses.device)
        sampled = upload([*episode.unbiased_logprobs for episode in pack], losses.device)
        gaps = (tokens.logprobs - sampled).abs()
        columns = [losses, k3(tokens), torch.ones_like(losses), gaps.where(~sampled.isnan(), 0), ~sampled.isnan()]
        self.sums.index_add_(0, levels, torch.stack(columns, dim=1).detach())

    def compute(self) -> dict[str, Tensor]:
        rows: dict[str, Tensor] = {}
        for level, row in zip(self.scopes.levels, self.sums, strict=True):
            rows |= {scope: rows.get(scope, 0) + row for scope in self.scopes(*level)}
        results = {"loss": self.sums[:, 0].sum()}  # 0 in a step that trains on nothing
        for suffix, (loss, kl, tokens, gap, compared) in rows.items():
            if tokens:
                results |= {f"loss{suffix}": loss, f"kl{suffix}": kl / tokens}
            if compared:
                results[f"logprob_gap{suffix}"] = gap / compared
        return results

    def collect(self, with_kl: bool) -> Metrics:
        """Compute and reset. A rank that had only filler takes part all the same."""
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            results = self.compute()
        self.reset()
        return {name: value.item() for name, value in results.items() if with_kl or not name.startswith("kl")}


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds: Metrics = {}

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        start = perf_counter()
        yield
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.seconds[phase] = perf_counter() - start
