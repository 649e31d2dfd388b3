"""The model under training, with its frozen reference and the copy that samples."""

import copy
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from rlmodules.episodes import Episode
from rlmodules.policy.adapters import LoRA, add_adapter, merge_adapters, merge_saved_adapter, starting_adapter
from rlmodules.policy.choice import Chooser
from rlmodules.policy.copies import Template, lower_frozen_weights, prepare_for_decoding
from rlmodules.policy.layers import activations_per_token, has_lean_layers
from rlmodules.policy.loading import Pretrained, Quantization
from rlmodules.policy.passes import LogprobPass, Pack, StockPass, TreePass
from rlmodules.policy.probe import enable_fast_path
from rlmodules.policy.recomputation import recompute_cheap_operations, recompute_layers
from rlmodules.policy.samplers import Sampler, SharedPrefixSampler, StockSampler

TOKENS_PER_PACK = 2048  # a group that does not fit has its prompt computed twice
GPU_PACKS = 4096, 8192, 12288  # with smaller packs, a GPU waits for Python to launch its kernels


class Policy(nn.Module):
    """The arguments are described in `ReinforcementModule`."""

    def __init__(
        self,
        pretrained: Pretrained,
        *,
        temperature: float = 1.0,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
        with_reference: bool = False,
        lora: LoRA | None = None,
        quantization: Quantization | None = None,
        fast_path: bool = True,
        tokens_per_pack: int | None = None,
        gradient_checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.pretrained, self.dtype, self.quantization = pretrained, dtype, quantization
        model = pretrained.load(quantization, device)
        self.end_ids = pretrained.end_ids(model)
        if pretrained.adapter_config and not lora:
            model = merge_saved_adapter(model, pretrained.name)
        # In a tuple, or torch would list the model's weights under peft's wrapper too.
        self.peft = (add_adapter(model, lora, pretrained),) if lora else ()
        model.train()  # in `eval()`, bitsandbytes repacks 4-bit weights in place on some CPUs
        self.stock_reason = enable_fast_path(model) if fast_path else "model.fast_path is false"
        """Why the fast path is off, or None."""
        for module in model.modules():
            if hasattr(module, "compute_dtype"):  # a 4-bit layer, which was in fp32 for the probe
                module.compute_dtype = dtype
        self.template = Template(model)
        if gradient_checkpointing:
            recompute_layers(model)
        elif torch.device(device).type == "cpu" and not (quantization or self.stock_reason or has_lean_layers(model)):
            recompute_cheap_operations(model)
        lower_frozen_weights(model, dtype)

        kind = StockPass if self.stock_reason else TreePass
        self.current: LogprobPass = kind(model, temperature, dtype)
        self.reference: LogprobPass | None = None
        if with_reference and not lora:
            self.reference = kind(copy.deepcopy(self.template.fill(dtype)), temperature, dtype)
        self.tokens_per_pack = tokens_per_pack or self._default_pack(torch.device(device))

    def _default_pack(self, device: torch.device) -> int:
        """On a GPU, activations may take half of what the weights, their gradients and AdamW's state leave free."""
        if device.type != "cuda" or self.stock_reason or not has_lean_layers(self.model):
            return TOKENS_PER_PACK
        state = sum(weight.nbytes * (4 if weight.requires_grad else 1) for weight in self.parameters())
        room = (torch.cuda.mem_get_info(device)[0] - state) / 2
        per_token = activations_per_token(self.model) * self.dtype.itemsize
        return max((size for size in GPU_PACKS if size * per_token <= room), default=TOKENS_PER_PACK)

    @property
    def model(self) -> Any:
        """The stock transformers model."""
        return self.current.model

    def train(self, mode: bool = True) -> Policy:
        """Dropout is zeroed at loading, so there is only one mode."""
        return super().train(True)

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad}

    def reserve_gradients(self) -> None:
        """On a CPU, gradients that a backward pass allocates lie between its activations, and fragment the heap."""
        if self.model.device.type == "cpu" and has_lean_layers(self.model):  # in which every weight gets a gradient
            for parameter in self.trained_parameters().values():
                parameter.grad = torch.zeros_like(parameter)

    def pack(self, episodes: list[Episode]) -> list[Pack]:
        return self.current.split(episodes, self.tokens_per_pack)

    def forward(self, pack: Pack, with_entropy: bool = False) -> tuple[Tensor, Tensor]:
        """The log-probs and the entropies, which are 0 unless asked for. Both are [trained tokens]."""
        return self.current(pack, with_entropy)

    def logprobs(self, pack: Pack) -> Tensor:
        return self(pack)[0]

    @torch.no_grad()
    def reference_logprobs(self, pack: Pack) -> Tensor:
        """[trained tokens], under the model as it was at the start."""
        with starting_adapter(self.model) if self.peft else nullcontext():
            return (self.reference or self.current)(pack)[0]

    @torch.no_grad()
    def sampling_copy(self) -> Any:
        """The current weights, whole and frozen. Under FSDP all ranks must call this."""
        model = self.template.fill(self.dtype)
        if self.peft and self.dtype == torch.float32:
            merge_adapters(model)
        if not self.stock_reason:
            prepare_for_decoding(model, self.dtype)
        return model

    def sampler(self, sampling_copy: Any, chooser: Chooser) -> Sampler:
        sampler = StockSampler if self.stock_reason else SharedPrefixSampler
        return sampler(sampling_copy, chooser, self.tokens_per_pack, self.dtype)
