"""Real architectures with random weights, for machines that reach no hub."""

from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

_QWEN = {"vocab_size": 151936, "tie_word_embeddings": True, "max_position_embeddings": 32768, "head_dim": 128}
_SIZES = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"
SHAPES: dict[str, dict[str, Any]] = {
    "qwen2.5-1.5b": {"model_type": "qwen2", **_QWEN, **dict(zip(_SIZES, (1536, 8960, 28, 12, 2), strict=True))},
    "qwen3-4b": {"model_type": "qwen3", **_QWEN, **dict(zip(_SIZES, (2560, 9728, 36, 32, 8), strict=True))},
}
TEMPLATE = (
    "{% for m in messages %}<|start|> {{ m.content }} <|end|> {% endfor %}"
    "{% if add_generation_prompt %}<|start|>{% endif %}"
)


def save_random(shape: dict[str, Any], folder: Path) -> str:
    """The tokenizer has one word per token: the numbers from 0."""
    markers = ["<|start|>", "<|end|>"]
    words = [*map(str, range(shape["vocab_size"] - len(markers))), *markers]
    core = Tokenizer(models.WordLevel({word: token for token, word in enumerate(words)}, unk_token="0"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    core.add_special_tokens(markers)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|end|>", pad_token="<|end|>", chat_template=TEMPLATE
    )
    config = AutoConfig.for_model(**shape, bos_token_id=None, eos_token_id=tokenizer.eos_token_id)
    config.tokenizer_class = "PreTrainedTokenizerFast"
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
