"""Tiny random models of real architectures, with a small tokenizer that needs no hub."""

from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

# Like Qwen3's, this template drops the thinking of earlier turns, and writes an empty block when thinking is off.
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] if m.role == 'assistant' "
    "else m.content }}<|end|>\n{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% elif open_thinking %}<think>\n{% endif %}{% endif %}"
)
MERGES = [
    "< /",
    "t h",
    "th i",
    "thi n",
    "thin k",
    "> <",
    ". </",
    "> Ċ",
    "Ġ </",
    "a n",
    "an s",
    "ans w",
    "answ e",
    "answe r",
]

SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = SMALL | {"num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 512}
FAST = {
    "llama": GROUPED | {"tie_word_embeddings": True},
    "qwen2": GROUPED,
    "qwen3": GROUPED,
    "qwen3_moe": GROUPED | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "mistral": GROUPED | {"sliding_window": 7},
    "gemma3_text": GROUPED | {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]},
    "olmo": GROUPED | {"clip_qkv": 1.0},  # changes a matmul's result in place
    "phi3": SMALL | {"num_key_value_heads": 2},
    "deepseek_v3": SMALL  # values are smaller than keys
    | {"num_key_value_heads": 4, "q_lora_rank": 8, "kv_lora_rank": 8, "first_k_dense_replace": 2}
    | {"qk_nope_head_dim": 8, "qk_rope_head_dim": 4, "v_head_dim": 8, "max_position_embeddings": 512},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 512},  # absolute positions, and dropout 0.1
}
STOCK = {
    "lfm2": GROUPED | {"layer_types": ["conv", "full_attention"]},
    "qwen3_next": GROUPED
    | {"layer_types": ["linear_attention", "full_attention"], "mlp_only_layers": [0, 1]}
    | {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4},
    "gemma2": GROUPED | {"sliding_window": 7},  # soft-capping
    "granite": GROUPED | {"logits_scaling": 2.0},
}


@cache
def tokenizer(one_token_tags=False):
    """Without `one_token_tags`, `</think>` is three tokens, whose ends merge with their neighbours."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *(merge.replace(" ", "") for merge in MERGES)]
    core = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, [tuple(m.split()) for m in MERGES]))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<|start|>", "<|end|>", "<|stop|>"])
    if one_token_tags:
        core.add_tokens(["<think>", "</think>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|end|>", pad_token="<|end|>", chat_template=TEMPLATE
    )


def model(architecture="llama", one_token_tags=False, **options):
    """The pad id is the end id, and there are two end ids."""
    tokens = tokenizer(one_token_tags)
    ids = {"bos_token_id": None, "pad_token_id": tokens.eos_token_id}
    ids["eos_token_id"] = tokens.convert_tokens_to_ids(["<|end|>", "<|stop|>"])
    sizes = (FAST | STOCK)[architecture] | {"vocab_size": len(tokens) + 3, "initializer_range": 0.15}
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **ids | sizes | options))


def save(folder, architecture="llama", one_token_tags=False, generation=None, **options):
    built = model(architecture, one_token_tags, **options)
    built.generation_config.update(**generation or {})
    built.save_pretrained(folder)
    tokenizer(one_token_tags).save_pretrained(folder)
    return str(folder)
