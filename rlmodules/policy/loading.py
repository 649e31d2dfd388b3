"""A pretrained model by name. Its config and tokenizer load first, so that bad settings fail before its weights do."""

import hashlib
import re
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import SafetensorError, safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig
from transformers.utils import ADAPTER_CONFIG_NAME, cached_file
lazy from peft import PeftConfig

from rlmodules.errors import ConfigError, require

Quantization = Literal["4bit"]

BASE_FINGERPRINT = "base_fingerprint.txt"  # beside an adapter whose base is a folder

_NOISE = re.compile(r"dropout|pdrop|layerdrop|jitter")


class Pretrained:
    """A hub id or a folder, which holds either a model or a LoRA adapter."""

    def __init__(self, name: str) -> None:
        self.name = self.base_name = name
        self.adapter_config: Any = None
        try:
            if _has_file(name, ADAPTER_CONFIG_NAME):
                self.adapter_config = PeftConfig.from_pretrained(name)
                self.base_name = self.adapter_config.base_model_name_or_path
            self.config = AutoConfig.from_pretrained(self.base_name)
            own_tokenizer = self.adapter_config and _has_file(name, "tokenizer_config.json")
            self.tokenizer: Any = AutoTokenizer.from_pretrained(name if own_tokenizer else self.base_name)
        except (OSError, ValueError) as error:
            reason = str(error).strip().splitlines()[0]
            raise ConfigError(
                f"Cannot load model '{self.base_name}'. model.name must be a hub id or a model's folder. ({reason})"
            ) from error
        require(
            type(self.config) in AutoModelForCausalLM._model_mapping,
            f"Model '{name}' is a {self.config.model_type}, which is not a causal language model.",
        )
        self.saved_quantization: dict[str, Any] = getattr(self.config, "quantization_config", None) or {}
        require(
            not self.saved_quantization.get("load_in_8bit"),
            f"'{self.base_name}' is saved in 8 bits. Name its original, with --model.quantization 4bit to save memory.",
        )
        self.fingerprint = fingerprint(name)
        self.base_fingerprint = fingerprint(self.base_name) if self.adapter_config else self.fingerprint
        self._check_adapter()
        if Path(self.base_name).is_dir():  # a saved adapter names its base, and must find it from any folder
            self.base_name = str(Path(self.base_name).resolve())
        # Dropout would make the trainer score another distribution than the one that was sampled.
        # `eval()` is no cure, since it also turns gradient checkpointing off.
        text = self.text_config = self.config.get_text_config()
        self.muted = {key: value for key, value in vars(text).items() if _NOISE.search(key) and type(value) is float}
        if getattr(text, "output_router_logits", False):  # for a balancing loss, which breaks `generate`
            self.muted["output_router_logits"] = True
        if text.model_type == "phimoe":  # where it is also a threshold of the routing
            self.muted.pop("router_jitter_noise", None)
        text.update({key: type(value)() for key, value in self.muted.items()})

    def _check_adapter(self) -> None:
        saved = Path(self.name, BASE_FINGERPRINT)
        require(
            not (self.adapter_config and saved.is_file()) or saved.read_text().strip() == self.base_fingerprint,
            f"The adapter '{self.name}' was trained on other weights than '{self.base_name}' now holds. "
            f"Restore those, or delete its {BASE_FINGERPRINT} to use it on these.",
        )
        for option in "layer_replication", "alora_invocation_tokens":
            require(
                not getattr(self.adapter_config, option, None),
                f"The adapter '{self.name}' uses {option}, so it can be neither merged into its base nor continued.",
            )
        start = str(getattr(self.adapter_config, "init_lora_weights", ""))
        require(
            not start.startswith(("pissa_niter", "corda", "astra", "lora_ga")),
            f"The adapter '{self.name}' was trained on a base that {start} changed, and that cannot be rebuilt. "
            "Save it as a plain LoRA, with peft's path_initial_model_for_weight_conversion.",
        )

    @property
    def context(self) -> float:
        """The longest stream, in tokens. Past its original length, LongRoPE would re-encode earlier positions."""
        rope = getattr(self.text_config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            return rope["original_max_position_embeddings"]
        return getattr(self.text_config, "max_position_embeddings", None) or float("inf")

    def load(self, quantization: Quantization | None = None, device: torch.device | str = "cpu") -> Any:
        """The base model in fp32, on the CPU. A quantised one goes straight to `device`."""
        options: dict[str, Any] = {"use_kernels": False}  # or a GPU would fetch other layers' code from the Hub
        if quantization:
            options["device_map"] = {"": device}
        if quantization and not self.saved_quantization:
            options["quantization_config"] = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        try:
            model = AutoModelForCausalLM.from_pretrained(
                self.base_name, config=self.config, dtype=torch.float32, **options
            )
        except (OSError, SafetensorError) as error:
            raise ConfigError(f"Cannot load the weights of '{self.base_name}': {error}") from error
        for weight in model.parameters() if quantization else ():  # one that was saved in 4 bits ignores `dtype`
            if state := getattr(weight, "quant_state", None):
                state.dtype = torch.float32
            else:
                weight.data = weight.data.float()
        for module in model.modules():
            if getattr(module, "router_jitter_noise", 0):
                module.register_forward_pre_hook(_route_as_in_inference)
        return model

    def end_ids(self, model: Any) -> tuple[int, ...]:
        """Every token that ends a turn."""
        found = [self.tokenizer.eos_token_id, model.generation_config.eos_token_id]
        ids = [*(entry if isinstance(entry, list) else [entry]) for entry in found]
        require(set(ids) != {None}, f"Model '{self.name}' has no end-of-sequence token.")
        return tuple(dict.fromkeys(token for token in ids if token is not None))


def fingerprint(name: str) -> str:
    """Of the first numbers of each weight in a folder, which any training changes. Empty for a hub id."""
    heads: dict[str, list[float]] = {}
    try:
        for path in Path(name).glob("*.safetensors"):
            with safe_open(path, "pt") as file:
                heads |= {key: file.get_tensor(key).flatten()[:256].float().tolist() for key in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise ConfigError(f"Cannot load the weights of '{name}': {error}") from error
    return hashlib.sha256(repr(sorted(heads.items())).encode()).hexdigest() if heads else ""


def _route_as_in_inference(router: torch.nn.Module, inputs: Any) -> None:
    router.training = False


def _has_file(name: str, file: str) -> bool:
    options = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
    return cached_file(name, file, **options) is not None
