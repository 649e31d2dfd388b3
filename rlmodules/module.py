"""The LightningModule. `training_step` is the algorithm."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor
from torch.optim import AdamW, Optimizer

from rlmodules.data import ProblemData
from rlmodules.distributed import ShardedStrategy, gather
from rlmodules.episodes import Batch, Episode, Group, Problem, is_flat
from rlmodules.errors import require
from rlmodules.guards import Guards
from rlmodules.metrics import (
    Metrics,
    Scopes,
    Stopwatch,
    TokenMetrics,
    entropy,
    episode_metrics,
    evaluation_metrics,
    group_metrics,
    log_step,
    prefixed,
)
from rlmodules.objectives import KL, Advantage, ClippedRatio, GroupNormalised, KLInLoss, Loss, Objective, Tokens, Totals
from rlmodules.objectives.credit import assign_advantages
from rlmodules.optimisation import OptimisedModule, RateSchedule
from rlmodules.policy import LoRA, Policy, Sampling, Thinking
from rlmodules.policy.chat import Chat
from rlmodules.policy.loading import Pretrained, Quantization
from rlmodules.policy.memory import keep_freed_memory, out_of_memory
from rlmodules.policy.passes import Pack
from rlmodules.policy.precision import compute_dtype
from rlmodules.rollout import Rollout
from rlmodules.seeds import derive_seed, run_seed

LOADING_ADVICE = "Try --model.lora.rank 16, --model.quantization 4bit, --model.kl_coef 0 or --trainer.strategy fsdp."
TRAINING_ADVICE = f"Lower model.tokens_per_pack, or set model.gradient_checkpointing. {LOADING_ADVICE}"

FILLER = Episode(Problem("", 0, "", None, {}), -1, token_ids=[0] * 3, trained=[False, True, True], biases=[None] * 3)
"""Has no weight. Ranks with fewer packs pass it through the model, because FSDP needs them all to take part.

With a single trained token, a GPU would compile its kernels once more for that size.
"""


class ReinforcementModule(OptimisedModule):
    """Samples episodes, scores them and updates the model.

    Args:
        name: A hub id or a folder, with a model or a LoRA adapter.
        sampling: How turns are sampled.
        thinking: The thinking budget. Null turns thinking off, in the chat template too.
        group_size: Episodes per problem.
        advantage: From rewards to advantages. Null is GroupNormalised.
        loss: The policy loss. Null is ClippedRatio.
        kl: Where the KL term acts. Null is KLInLoss.
        kl_coef: The weight of the KL term. 0 loads no reference.
        entropy_coef: The weight of a bonus for the mean entropy per token.
        drop_flat_groups: Leave groups whose rewards are all equal out of the loss and its denominators, as in DAPO.
        updates_per_step: Optimiser updates on each step's episodes.
        learning_rate: The peak rate.
        rate_schedule: How the rate decays after the warm-up.
        warmup_steps: Steps over which the rate rises to its peak.
        weight_decay: Applies to every trained weight.
        optimizer: The import path of an optimiser class, such as bitsandbytes.optim.AdamW8bit.
        optimizer_options: More arguments for it, such as betas.
        system_prompt: Null leaves it to the chat template.
        prefill: Text that starts every turn, after the rendered chat template.
        chat_template_kwargs: More arguments for the chat template.
        lora: Train an adapter. Null trains every weight.
        quantization: Keep the frozen base in 4 bits (NF4). Needs `lora`.
        fast_path: False takes the stock path: `model.generate` and padded batches.
        tokens_per_pack: The size of a micro-batch. It sets memory use, and does not change the gradient.
            Null is 2,048, or up to 12,288 on a GPU that has the room.
        gradient_checkpointing: Recompute activations in the backward pass, to save memory.
        gradient_clip_val: As in the Trainer, which does not clip under manual optimisation.
        gradient_clip_algorithm: As in the Trainer.
    """

    evaluation_rollouts: Mapping[Any, Rollout]
    """By thinking budget. Without a sweep, the one key is None."""

    def __init__(
        self,
        name: str,
        sampling: Sampling,
        thinking: Thinking | None = None,
        group_size: int = 8,
        advantage: Advantage | None = None,
        loss: Loss | None = None,
        kl: KL | None = None,
        kl_coef: float = 0.0,
        entropy_coef: float = 0.0,
        drop_flat_groups: bool = False,
        updates_per_step: int = 1,
        learning_rate: float = 1e-6,
        rate_schedule: RateSchedule = "constant",
        warmup_steps: int = 0,
        weight_decay: float = 0.0,
        optimizer: type[Optimizer] = AdamW,
        optimizer_options: dict[str, Any] | None = None,
        system_prompt: str | None = None,
        prefill: str = "",
        chat_template_kwargs: dict[str, Any] | None = None,
        lora: LoRA | None = None,
        quantization: Quantization | None = None,
        fast_path: bool = True,
        tokens_per_pack: int | None = None,
        gradient_checkpointing: bool = False,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        options = {"weight_decay": weight_decay, **(optimizer_options or {})}
        clipping = gradient_clip_val, gradient_clip_algorithm
        super().__init__(optimizer, options, learning_rate, rate_schedule, warmup_steps, *clipping)
        self.name, self.sampling, self.thinking, self.group_size = name, sampling, thinking, group_size
        self.advantage, self.loss = advantage or GroupNormalised(), loss or ClippedRatio()
        self.kl, self.kl_coef, self.entropy_coef = kl or KLInLoss(), kl_coef, entropy_coef
        self.objective = Objective(self.loss, self.kl, kl_coef, entropy_coef)
        self.drop_flat_groups, self.updates_per_step = drop_flat_groups, updates_per_step
        self.chat_options = system_prompt, prefill, chat_template_kwargs
        self.lora, self.quantization, self.fast_path = lora, quantization, fast_path
        self.tokens_per_pack, self.gradient_checkpointing = tokens_per_pack, gradient_checkpointing
        self.seed = run_seed()
        self.evaluation: Metrics = {}
        """The metrics of the latest validation or test."""
        self._check_settings()

    # The algorithm

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        """Returns the step's episodes and metrics, which cover all ranks."""
        timed = Stopwatch(self.device)
        with timed("step"), out_of_memory("training", TRAINING_ADVICE):
            with timed("rollout"):
                seed = derive_seed(self.seed, "train", self.global_step)
                groups = self._roll_out(self.rollout, batch, self.group_size, self.sampling.temperature, seed)
            episodes = [*group for group in groups]
            self.guards.check_verifier(episodes)
            kept = [group for group in groups if not (self.drop_flat_groups and is_flat(group))]
            trainable = [episode for group in kept for episode in group if episode.trainable]
            with timed("reference"):
                if self.kl_coef:
                    self._compare_with_reference(trainable)
            with timed("update"):
                assign_advantages(self.advantage, groups)
                metrics = self._learn(trainable)
        self.data.feed.observe(groups)
        metrics |= episode_metrics(episodes, self.scopes) | group_metrics(groups, self.scopes)
        metrics |= entropy([episode for episode in episodes if self._is_mine(episode.group)])
        metrics["generator_failures"] = sum(len(level.failures) for level in self.data.feed.levels)
        metrics = prefixed("train", metrics) | prefixed("time", timed.seconds)
        if self.global_step >= self.trainer.estimated_stepping_batches:
            self.trainer.should_stop = True  # makes Lightning validate after the last step
        log_step(self, metrics)
        return {"episodes": episodes, "metrics": metrics}

    def _roll_out(self, rollout: Rollout, batch: Batch, group_size: int, temperature: float, seed: int) -> list[Group]:
        mine = {number: problem for number, problem in enumerate(batch.problems, batch.start) if self._is_mine(number)}
        groups = rollout(self.policy, mine, group_size, temperature, seed)
        return sorted(gather(groups), key=lambda group: group[0].group)

    def _compare_with_reference(self, episodes: list[Episode]) -> None:
        """Give this rank's episodes their reference log-probs, and all episodes their KL penalty."""
        packs = self._packs(episodes)

        def by_episode(logprobs: Callable[[Pack], Tensor]) -> list[Tensor]:
            with torch.no_grad():
                return [*logprobs(pack).split([sum(e.trained) for e in pack]) for pack in packs]

        reference = by_episode(self.policy.reference_logprobs)
        penalties = self.kl.penalties(lambda: by_episode(self.policy.logprobs), reference)
        numbers = {id(episode): number for number, episode in enumerate(episodes)}
        mine = []
        for episode, logprobs, penalty in zip((*pack for pack in packs), reference, penalties, strict=True):
            if episode is not FILLER:
                episode.reference_logprobs = logprobs.tolist()
                mine.append((numbers[id(episode)], penalty))
        for number, penalty in gather(mine):
            episodes[number].penalty = self.kl_coef * penalty

    def _learn(self, episodes: list[Episode]) -> Metrics:
        totals = Totals(len(episodes), sum(len(e.advantages) for e in episodes), self.rollout.sampling.limit)
        # One episode stays even without a gradient, to measure the sampler's gap.
        packs = self._packs(list(filter(self.objective.has_gradient, episodes)) or episodes[:1])
        old_logprobs: dict[int, Tensor] = {}
        clipped = []
        for update in range(self.updates_per_step):
            if len(packs) > 1:
                self.policy.reserve_gradients()
            for number, pack in enumerate(packs):
                logprobs, entropies = self.policy(pack, with_entropy=self.entropy_coef > 0)  # [trained tokens]
                if pack[0] is FILLER:
                    self.manual_backward(logprobs.sum() * 0)
                    continue
                tokens = Tokens.of(pack, logprobs, old_logprobs.setdefault(number, logprobs.detach()))
                losses = self.objective(tokens, entropies, totals)
                self.manual_backward(losses.sum() * self.trainer.world_size)  # ranks average their gradients
                if update == 0:
                    self.token_metrics.update(pack, tokens, losses)
                else:
                    clipped.append(self.loss.clipped(tokens).sum().item() / totals.tokens)
                del logprobs, entropies, tokens, losses  # their graph's nodes would fragment a CPU's heap
            if update == 0:
                metrics = self.token_metrics.collect(with_kl=self.kl_coef > 0)
                self.guards.check_gap(metrics.get("logprob_gap"))
            metrics |= self._update(last=update == self.updates_per_step - 1)
        return metrics | {"clip_fraction": sum(gather(clipped)) / self.updates_per_step}

    def _is_mine(self, group: int) -> bool:
        return group % self.trainer.world_size == self.global_rank

    def _packs(self, episodes: list[Episode]) -> list[Pack]:
        """This rank's share of the episodes, in as many packs as on every other rank."""
        packs = self.policy.pack([episode for episode in episodes if self._is_mine(episode.group)])
        return packs + [[FILLER]] * (max(1, *gather([len(packs)])) - len(packs))

    # Evaluation

    def on_validation_epoch_start(self) -> None:
        self.evaluated: dict[int | None, list[Episode]] = {budget: [] for budget in self.evaluation_rollouts}

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        data, episodes = self.data, []
        settings = data.eval_samples, data.eval_temperature, derive_seed("evaluation", data.eval_seed)
        for budget, rollout in self.evaluation_rollouts.items():
            new = [*group for group in self._roll_out(rollout, batch, *settings)]
            if not self.trainer.predicting:  # whose answers are written batch by batch
                self.evaluated[budget] += new
            episodes += new
        return {"episodes": episodes}

    def on_validation_epoch_end(self) -> None:
        self.evaluation = {}
        for budget, episodes in self.evaluated.items():
            prefix = ("test" if self.trainer.testing else "val") + f"/budget_{budget}" * (budget is not None)
            self.evaluation |= prefixed(prefix, evaluation_metrics(episodes, self.scopes))
        self.log_dict(self.evaluation, batch_size=1, rank_zero_only=True)
        if self.trainer.sanity_checking:  # the untrained model's result, which Lightning would not pass on
            for logger in self.loggers:
                logger.log_metrics(self.evaluation, step=0)

    on_test_epoch_start = on_predict_epoch_start = on_validation_epoch_start
    test_step = predict_step = validation_step
    on_test_epoch_end = on_validation_epoch_end

    # Setting up, from the quick checks to the slow loading

    def _check_settings(self) -> None:
        least = {"group_size": self.advantage.min_group_size, "updates_per_step": 1}
        least |= dict.fromkeys(["kl_coef", "entropy_coef", "learning_rate", "warmup_steps"], 0)
        for name, low in least.items():
            why = f" for {type(self.advantage).__name__}" if name == "group_size" else ""
            require(low <= getattr(self, name) < math.inf, f"model.{name} must be at least {low}{why}.")
        require(self.tokens_per_pack is None or self.tokens_per_pack >= 1, "model.tokens_per_pack must be at least 1.")
        require(self.group_size > 1 or not self.drop_flat_groups, "model.drop_flat_groups: a group of one is flat.")

    @property
    def data(self) -> ProblemData:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def setup(self, stage: str) -> None:
        self.compute_dtype = compute_dtype(self.trainer.precision)
        if self.trainer.world_size > 1:
            require(isinstance(self.trainer.strategy, ShardedStrategy), "Several ranks need ShardedStrategy.")
            require(not self._scales_gradients, "16-mixed works on one device only. Use bf16-mixed or 32-true.")
            kind = self.optimizer_class
            require(
                not (kind.__module__.startswith("bitsandbytes") or kind is torch.optim.Adafactor),
                f"The optimiser {kind.__name__} cannot update sharded weights. Use one device, or torch.optim.AdamW.",
            )
        self.pretrained = Pretrained(self.name)
        if self.pretrained.saved_quantization.get("load_in_4bit"):
            self.quantization = "4bit"
        if self.quantization and self.pretrained.adapter_config:  # it cannot be merged into 4 bits
            self.lora = self.lora or LoRA()
        trains_base = stage == "fit" and not self.lora
        require(not (self.quantization and trains_base), "A 4-bit base cannot be trained. Add --model.lora.rank 16.")
        require(
            not (self.pretrained.saved_quantization and trains_base),
            f"'{self.pretrained.base_name}' is saved quantised, so its weights cannot be trained. Name the original.",
        )
        if self.lora:
            self.lora.check(self.pretrained)
        chat = Chat(self.pretrained.tokenizer, self.thinking is not None, *self.chat_options)
        self.rollout = Rollout(self.data.task, self.pretrained, chat, self.sampling, self.thinking)
        if stage == "predict":
            self.rollout.new_match = self.data.task.ask
        budgets = self.data.eval_budgets if stage in ("validate", "test") else None
        self.evaluation_rollouts = {b: self.rollout.with_budget(b) for b in budgets or ()} or {None: self.rollout}
        samples = self.data.sample_problems(stage)
        for rollout in self.evaluation_rollouts.values():
            rollout.check(samples)
        self.guards = Guards(self.compute_dtype, self.sampling.temperature)
        self.scopes = Scopes([(level.task, level.number) for level in self.data.feed.levels])
        self.token_metrics = TokenMetrics(self.scopes)

    def configure_model(self) -> None:
        if hasattr(self, "policy"):
            return
        strategy = self.trainer.strategy
        with torch.device("cpu"), torch.random.fork_rng([]), out_of_memory("loading the model", LOADING_ADVICE):
            torch.manual_seed(self.seed)  # of a new adapter, alike on all ranks
            self.policy = Policy(
                self.pretrained,
                temperature=self.sampling.temperature,
                dtype=self.compute_dtype,
                device=strategy.root_device,
                with_reference=self.kl_coef > 0 and self.trainer.state.fn == "fit",
                lora=self.lora,
                quantization=self.quantization,
                fast_path=self.fast_path,
                tokens_per_pack=self.tokens_per_pack,
                gradient_checkpointing=self.gradient_checkpointing,
            )
            if isinstance(strategy, ShardedStrategy):
                for root in filter(None, (self.policy.current, self.policy.reference)):
                    strategy.shard(root)
            else:
                self.policy.to(strategy.root_device)
        if strategy.root_device.type == "cpu":
            keep_freed_memory()
        if self.policy.stock_reason:
            rank_zero_info(f"{self.name} takes the slower stock path: {self.policy.stock_reason}.")
