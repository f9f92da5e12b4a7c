"""A real llama.cpp server, with the real model.

conda-forge's package has no converter, so the GGUF file is written here from the hub's safetensors.
That shares nothing with Clotho's own writer, whose GGUF adapter must work on top of it.
"""

import json
import os
from contextlib import AbstractContextManager
from importlib.metadata import distribution
from pathlib import Path

import gguf
import numpy as np
from safetensors import deserialize

from servers import announcing, listening

NAME = "smollm2"

# SmolLM2's own template knows no tools. Qwen2.5's has the same turn markers, and does.
TOOL_TEMPLATE = str(distribution("trl").locate_file("trl/chat_templates/qwen2_5.jinja"))


def llama_server(model: Path) -> AbstractContextManager[str]:
    """Yields its URL, without `/v1`."""
    command: list[str | Path] = ["llama-server", "--model", model, "--alias", NAME]
    command += ["--chat-template-file", TOOL_TEMPLATE]
    command += ["--port", "0", "--offline", "--ctx-size", "2048", "--parallel", "1", "--threads", "1"]
    # A prompt read from the cache is summed in another order, and counted differently in `usage`.
    command += ["--no-cache-prompt", "--cache-ram", "0"]
    return listening(command, announcing("server is listening on"), os.environ)


def plain_server(model: Path, *flags: str | Path) -> AbstractContextManager[str]:
    """With the file's own template, as a model card says to start it. Yields its URL."""
    command = ["llama-server", "--model", model, *flags, "--port", "0", "--offline", "--no-warmup"]
    command += ["--ctx-size", "512", "--parallel", "1", "--threads", "1"]
    return listening(command, announcing("server is listening on"), os.environ)


def write_gguf(folder: Path, file: Path, weights: str = "Q8_0") -> None:
    """Converts a SmolLM2 folder."""
    config = json.loads((folder / "config.json").read_text())
    layers, heads, kv_heads = (
        config[f"num_{k}"] for k in ("hidden_layers", "attention_heads", "key_value_heads")
    )
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_vocabulary(writer, folder)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in deserialize((folder / "model.safetensors").read_bytes()):  # type: ignore[no-untyped-call]
        halves = np.frombuffer(tensor["data"], np.uint16).reshape(tensor["shape"])
        weight = (halves.astype(np.uint32) << 16).view(np.float32)  # NumPy has no bf16.
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = interleave(weight, heads if "q_proj" in name else kv_heads)
        kind = gguf.GGMLQuantizationType[weights if weight.ndim == 2 else "F32"]
        writer.add_tensor(
            names[name.removesuffix(".weight")] + ".weight", gguf.quantize(weight, kind), raw_dtype=kind
        )

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def interleave(weight: np.ndarray, heads: int) -> np.ndarray:
    """transformers rotates the two halves of a head against each other; llama.cpp rotates neighbours."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
