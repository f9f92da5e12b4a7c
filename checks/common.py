"""What the checks agree on: the real model, and where the build is."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROOT = Path(__file__).parents[1]
BUILD = Path(os.environ.get("CLOTHO_BUILD", ROOT / "target/release"))
TICKETS = ROOT / "crates/envs/data/tickets"


def download(model: str = MODEL) -> Path:
    """Its folder in the hub's cache. File by file, since a mirror may not list the files of a commit."""
    from huggingface_hub import hf_hub_download

    names = ["config", "generation_config", "special_tokens_map", "tokenizer", "tokenizer_config"]
    for name in names:
        hf_hub_download(model, f"{name}.json")
    return Path(hf_hub_download(model, "model.safetensors")).parent


def write_jsonl(file: Path, rows: Iterable[Json]) -> Path:
    with file.open("w") as output:
        output.writelines(json.dumps(row) + "\n" for row in rows)
    return file


def read_jsonl(file: Path) -> Iterator[Json]:
    with file.open() as lines:
        yield from map(json.loads, lines)
