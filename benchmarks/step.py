"""Times a training step beside TRL's GRPOTrainer: `python -m benchmarks.step`."""

import math
import multiprocessing
import os
import platform
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from statistics import fmean, median
from time import perf_counter
from typing import Any

import torch
from jsonargparse import auto_cli

from benchmarks.trainers import Result, TRLSettings, run_ours, run_trl
from benchmarks.workload import Workload
from rlmodules.policy.hardware import best_precision

PATIENCE = 1.15  # a trial is stopped once it takes this many times the best one


def _quiet() -> None:
    for descriptor in 1, 2:
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def isolated(function: Callable[..., Result], *args: Any, timeout: float | None = None) -> Result:
    """Run in a fresh process, so that its peak memory is its own."""
    with multiprocessing.get_context("spawn").Pool(1, _quiet) as pool:
        return pool.apply_async(function, args).get(timeout)


class Search:
    """Finds TRL's fastest settings by varying one at a time. A trial is one whole step."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.episodes = workload, workload.prompts * workload.group_size
        fast_bf16 = best_precision("cuda" if torch.cuda.is_available() else "cpu") == "bf16-mixed"
        self.best = TRLSettings("bf16-weights" if fast_bf16 else "fp32", math.gcd(4, self.episodes))
        self.seconds = math.inf
        self.timeout: float | None = None
        self.tried: set[TRLSettings] = set()

    def run(self) -> TRLSettings:
        self.improves()
        for precision in "bf16-weights", "bf16-mixed", "fp32":
            self.improves(precision=precision)
        self.improves(attention="eager")
        for factor in 2, 0.5:
            while (size := int(self.best.micro_batch * factor)) and self.episodes % size == 0:
                if not self.improves(micro_batch=size):
                    break
        self.improves(generation="continuous-batching")
        return self.best

    def improves(self, **change: Any) -> bool:
        settings, start, seconds = replace(self.best, **change), perf_counter(), math.inf
        if settings in self.tried:
            return False
        self.tried.add(settings)
        try:
            result = isolated(run_trl, self.workload, 1, settings, timeout=self.timeout)
            seconds = result.seconds[0]
            outcome = f"{seconds:.1f} s, {result.peak_bytes / 1e9:.2f} GB"
        except multiprocessing.TimeoutError:
            outcome = "stopped: slower, or out of memory"
        except Exception as error:
            outcome = f"does not run: {error!r:.100}"
        print(f"  {settings}: {outcome}", flush=True)
        if seconds < self.seconds:
            self.best, self.seconds, self.timeout = settings, seconds, PATIENCE * (perf_counter() - start)
        return self.best == settings


def show(name: str, result: Result) -> None:
    steps = ", ".join(f"{seconds:.1f}" for seconds in result.seconds[1:])
    print(
        f"{name}: {median(result.seconds[1:]):.1f} s a step ({steps}; warm-up {result.seconds[0]:.1f}), "
        f"peak {result.peak_bytes / 1e9:.2f} GB, {fmean(result.reply_tokens[1:]):.0f} tokens a reply, "
        f"{result.flat_groups:.0%} flat groups, {result.precision}",
        *(f"\n  {phase} {seconds:.1f} s" for phase, seconds in result.phases.items()),
        flush=True,
    )


def main(workload: Workload, steps: int = 3, trl: TRLSettings | None = None, flags: str = "") -> None:
    """Time our step and TRL's, one after the other, on the same prompts.

    Args:
        workload: The model and the sizes.
        steps: Timed steps, after one of warm-up.
        trl: Use these settings for TRL, and skip the search for its fastest.
        flags: More flags for our `fit`. Without them it runs on its defaults.
    """
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} CPU threads"
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "trl"))
    print(f"{workload}\n{device} ({platform.machine()}), {packages}", flush=True)
    trl = trl or Search(workload).run()
    ours = isolated(run_ours, workload, steps + 1, flags.split())
    show("rlmodules", ours)
    theirs = isolated(run_trl, workload, steps + 1, trl)
    show("TRL", theirs)
    print(
        f"{median(theirs.seconds[1:]) / median(ours.seconds[1:]):.2f}x as fast as TRL with {trl}, "
        f"in {ours.peak_bytes / theirs.peak_bytes:.0%} of its memory"
    )


if __name__ == "__main__":
    auto_cli(main, as_positional=False)
