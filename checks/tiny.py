"""Tiny random models of each family, and adapters, as transformers and peft save them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

# Widths that no kernel's tile divides, and grouped-query attention.
TINY_SHAPE = {
    "vocab_size": 211,
    "hidden_size": 72,
    "intermediate_size": 150,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
PLAIN_ROPE = {"rope_type": "default", "rope_theta": 500.0}
# With these, a head has pairs that are kept, pairs that are blended and pairs that are slowed.
LLAMA3_ROPE = PLAIN_ROPE | {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


@dataclass(frozen=True)
class Tiny:
    family: str
    dtype: torch.dtype
    tied: bool
    sharded: bool
    rope: dict[str, Any]
    head_dim: int | None = None


TINY_MODELS = {
    "llama3-bf16-sharded": Tiny("llama", torch.bfloat16, tied=False, sharded=True, rope=LLAMA3_ROPE),
    "qwen2-f16-tied": Tiny("qwen2", torch.float16, tied=True, sharded=False, rope=PLAIN_ROPE),
    "qwen3-f32-sharded": Tiny("qwen3", torch.float32, tied=False, sharded=True, rope=PLAIN_ROPE, head_dim=40),
}


def save_model(tiny: Tiny, folder: Path, **shape: int) -> Path:
    torch.manual_seed(0)
    settings = TINY_SHAPE | shape | {"tie_word_embeddings": tiny.tied, "rope_parameters": dict(tiny.rope)}
    if tiny.head_dim:
        settings["head_dim"] = tiny.head_dim
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(tiny.family, **settings))
    # transformers starts with unit norms, zero biases and near-uniform attention, which hide mistakes.
    for name, parameter in model.named_parameters():
        if "norm" in name:
            torch.nn.init.uniform_(parameter, 0.5, 1.5)
        else:
            torch.nn.init.normal_(parameter, std=0.5 if "bias" in name else parameter.shape[1] ** -0.5)
    model.to(tiny.dtype).save_pretrained(folder / "model", max_shard_size="100KB" if tiny.sharded else "1GB")
    assert (folder / "model/model.safetensors.index.json").exists() == tiny.sharded
    return folder / "model"


def save_adapter(model_dir: Path, folder: Path, deviation: float, **lora: Any) -> Path:
    """B is random, since at zero it would hide A from both passes."""
    base = AutoModelForCausalLM.from_pretrained(model_dir, dtype=torch.float32)
    model = get_peft_model(
        base, LoraConfig(**{"r": 6, "lora_alpha": 15, "target_modules": "all-linear"} | lora)
    )
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=deviation)
    model.save_pretrained(folder / "adapter")
    return folder / "adapter"
