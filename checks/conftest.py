from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from transformers import PreTrainedTokenizerFast

from common import MODEL


@pytest.fixture(scope="session")
def model_dir() -> Path:
    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))


@pytest.fixture(scope="session")
def tokenizer(model_dir: Path) -> PreTrainedTokenizerFast:
    # AutoTokenizer would swap in GPT-2's pre-tokenizer, losing the digit splitting in tokenizer.json.
    return PreTrainedTokenizerFast.from_pretrained(model_dir, padding_side="left")
