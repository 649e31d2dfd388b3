"""Runs one trainer on a workload, as its users would, and measures it. Each call needs a process of its own."""

import csv
import gc
import json
import resource
import sys
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch
lazy from datasets import Dataset
lazy from lightning.pytorch.callbacks import LambdaCallback
lazy from peft import LoraConfig
lazy from transformers import TrainerCallback
lazy from trl import GRPOConfig, GRPOTrainer

from benchmarks.workload import Workload, reward
from rlmodules.episodes import Batch, Episode, Message, Problem, Score
lazy from rlmodules.cli import CLI
lazy from rlmodules.collector import FreezeAfterFirstStep
lazy from rlmodules.envs import Brief, SingleTurn
lazy from rlmodules.policy.tree import Tree
lazy from rlmodules.tasks import TASKS, Source

LEARNING_RATE = 1e-6


@dataclass(frozen=True)
class TRLSettings:
    """What the search varies. Gradient checkpointing, which TRL turns on by default, is off: it only costs time.

    Args:
        precision: fp32, bf16-mixed (fp32 weights, as ours) or bf16-weights.
        micro_batch: Episodes per forward pass.
        attention: sdpa, eager, or sdpa-no-cudnn, since cuDNN builds a kernel for each new length.
        generation: generate; compiled, which is that on a static cache; continuous-batching; or cuda-graphs, which is
            continuous batching with them.
        hub_kernels: Let transformers swap layers for kernels from the Hub, as it does by default. Needs the network.
    """

    precision: str
    micro_batch: int = 4
    attention: str = "sdpa"
    generation: str = "generate"
    hub_kernels: bool = False


@dataclass
class Result:
    seconds: list[float]
    """Of each step. The first is the warm-up."""
    reply_tokens: list[float]
    """The mean length of a reply, per step."""
    flat_groups: float
    peak_bytes: int
    precision: str
    phases: dict[str, float]
    """The median seconds of each, after the warm-up."""
    distinct_tokens: float = 0
    """This and the next two are means over our timed steps."""
    sampled_tokens: float = 0
    decoding_steps: float = 0


class Clock:
    def __init__(self) -> None:
        self.times: list[float] = []

    def tick(self, *args: Any, **kwargs: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.times.append(perf_counter())

    @property
    def seconds(self) -> list[float]:
        return [end - start for start, end in pairwise(self.times)]


def peak_bytes() -> int:
    """Of the GPU's allocator, or else the resident size of the whole process."""
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def run_ours(workload: Workload, steps: int, flags: list[str]) -> Result:
    @TASKS.register("benchmark")
    class Synthetic(Source):
        isolated = False

        def generate(self, seed: int) -> dict[str, Any]:
            return {"question": str(seed), "answer": None, "metadata": {}}

        def verify(self, answer: str, problem: Problem) -> float:
            return reward(answer)

        def environment(self, brief: Brief) -> SingleTurn:
            return Hashed(brief)

    class Hashed(SingleTurn):
        def start(self) -> list[Message]:
            return [{"role": "user", "content": self.brief.problem.question}]

        replies: tuple[str, ...] = ()

        def step(self, reply: str) -> Any:
            self.replies += (reply,)
            if len(self.replies) < workload.turns:
                return workload.observation(reply)
            return Score(False, reward("".join(self.replies)))

    questions = [workload.question(number) for number in range(steps * workload.prompts)]
    problems = [Problem("benchmark", 0, question, None, {}) for question in questions]
    workload.observation("")  # tokenises, which threads must not do side by side
    clock, played = Clock(), []

    def start(trainer: Any, module: Any) -> None:
        if workload.exact:
            module.policy.end_ids = ()
        clock.tick()

    def end_step(trainer: Any, module: Any, outputs: Any, *args: Any) -> None:
        played.append(outputs["episodes"])
        clock.tick()

    class TimedCLI(CLI):
        def before_fit(self) -> None:
            size = workload.prompts
            self.datamodule.feed.draw = lambda step, steps: Batch(problems[step * size : (step + 1) * size])
            self.trainer.callbacks.append(LambdaCallback(on_train_start=start, on_train_batch_end=end_step))  # type: ignore[attr-defined]

    with TemporaryDirectory() as folder:
        config = {
            "model": {
                "name": workload.model,
                "group_size": workload.group_size,
                "kl_coef": workload.kl_coef,
                "learning_rate": LEARNING_RATE,
                "thinking": None,
                "lora": workload.lora_rank and {"rank": workload.lora_rank},
                "sampling": {"max_new_tokens": workload.new_tokens},
            },
            "data": {"task": {"name": "benchmark"}, "prompts_per_step": workload.prompts},
            "trainer": {"max_steps": steps, "limit_val_batches": 0, "default_root_dir": folder},
            "callbacks": {"checkpoints": None, "export": None},
        }
        sys.argv[1:] = ["fit", "--config", json.dumps(config), *flags]
        gc.freeze()  # as main.py does after its imports
        precision = TimedCLI(FreezeAfterFirstStep()).trainer.precision
        with Path(folder, "metrics.csv").open() as file:
            rows = [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(file)]
    phases = {phase: median(row[f"time/{phase}"] for row in rows[1:]) for phase in ("rollout", "reference", "update")}
    phases["logging and the loop"] = fmean(
        whole - row["time/step"] for whole, row in zip(clock.seconds[1:], rows[1:], strict=True)
    )
    counts = map(fmean, zip(*map(_counts, played[1:]), strict=True))
    flat = max(row["train/flat_groups"] for row in rows)
    return Result(clock.seconds, [row["train/tokens"] for row in rows], flat, peak_bytes(), precision, phases, *counts)


def _counts(episodes: list[Episode]) -> tuple[int, int, int]:
    """Distinct tokens, sampled tokens, and passes of the decoder."""
    lengths = [[turn.end - turn.start for turn in episode.turns] for episode in episodes]
    distinct = len(Tree.of([episode.token_ids[:-1] for episode in episodes]).ends)
    return distinct, sum(map(sum, lengths)), sum(map(max, zip_longest(*lengths, fillvalue=0)))


def run_trl(workload: Workload, steps: int, settings: TRLSettings) -> Result:
    def synthetic(completions: list[Any], **kwargs: Any) -> list[float | None]:
        return [reward(completion[0]["content"]) for completion in completions]

    torch.backends.cuda.enable_cudnn_sdp(settings.attention != "sdpa-no-cudnn")
    clock = Clock()
    timer: Any = TrainerCallback()
    timer.on_train_begin = timer.on_step_end = clock.tick
    prompts = [[{"role": "user", "content": workload.question(number)}] for number in range(steps * workload.prompts)]
    dtype = torch.bfloat16 if settings.precision == "bf16-weights" else torch.float32
    attention = settings.attention.removesuffix("-no-cudnn")
    compiled, graphs = (settings.generation == name for name in ("compiled", "cuda-graphs"))
    continuous = graphs or settings.generation == "continuous-batching"
    if continuous and settings.precision == "bf16-mixed":
        raise ValueError("continuous batching would turn the weights into bf16 for good")
    with TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            model_init_kwargs={"dtype": dtype, "attn_implementation": attention, "use_kernels": settings.hub_kernels},
            use_cpu=not torch.cuda.is_available(),
            bf16=settings.precision == "bf16-mixed",
            gradient_checkpointing=False,
            use_transformers_continuous_batching=continuous,
            transformers_continuous_batching_config={"use_cuda_graph": graphs},
            cache_implementation="static" if compiled else None,
            pad_to_multiple_of="auto" if settings.attention == "sdpa" else None,  # which only cuDNN gains from
            per_device_train_batch_size=settings.micro_batch,
            gradient_accumulation_steps=workload.prompts * workload.group_size // settings.micro_batch,
            num_generations=workload.group_size,
            max_completion_length=workload.new_tokens,
            generation_kwargs={"min_new_tokens": workload.new_tokens} if workload.exact else None,
            beta=workload.kl_coef,
            loss_type="grpo",
            learning_rate=LEARNING_RATE,
            max_steps=steps,
            shuffle_dataset=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
        )
        dataset = Dataset.from_dict({"prompt": prompts})
        rank = workload.lora_rank
        lora = (
            LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear")
            if rank
            else None
        )
        trainer: Any = GRPOTrainer(workload.model, synthetic, config, dataset, callbacks=[timer], peft_config=lora)
        trainer.generation_config.disable_compile = not compiled  # TRL has no option for it
        sampling, generate = Clock(), trainer._generate

        def timed_generate(*args: Any, **kwargs: Any) -> Any:
            sampling.tick()
            generated = generate(*args, **kwargs)
            sampling.tick()
            return generated

        trainer._generate = timed_generate
        trainer.train()
    rows = [row for row in trainer.state.log_history if "completions/mean_length" in row]
    flat = max(row["frac_reward_zero_std"] for row in rows)
    lengths = [row["completions/mean_length"] for row in rows]
    if workload.exact and min(lengths) < 0.98 * workload.new_tokens:  # continuous batching has no least length
        raise ValueError("its replies end early")
    rollout = median(sampling.seconds[2::2] or sampling.seconds)
    phases = {"rollout": rollout, "reference and update": median(clock.seconds[1:] or clock.seconds) - rollout}
    return Result(clock.seconds, lengths, flat, peak_bytes(), settings.precision, phases)
