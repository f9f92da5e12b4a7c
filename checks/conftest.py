"""Imports of the large libraries are late, so that a check which needs no model starts at once."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from binary import Clotho, Served
from common import download
from quickstart import TRAIN, Finished
from scripted import Scripted, running

pytest.register_assert_rewrite("clients")


@pytest.fixture(scope="session")
def model_dir() -> Path:
    return download()


@pytest.fixture(scope="session")
def tokenizer(model_dir: Path) -> Any:
    from transformers import PreTrainedTokenizerFast

    # AutoTokenizer would swap in GPT-2's pre-tokenizer, losing the digit splitting in tokenizer.json.
    return PreTrainedTokenizerFast.from_pretrained(model_dir, padding_side="left")


@pytest.fixture(scope="session")
def gguf_file(model_dir: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    from llama import write_gguf

    file = tmp_path_factory.mktemp("gguf") / "model.gguf"
    write_gguf(model_dir, file)
    return file


@pytest.fixture(scope="session")
def quickstart(tmp_path_factory: pytest.TempPathFactory) -> Finished:
    return Finished.run(tmp_path_factory.mktemp("quickstart"), *TRAIN)


@pytest.fixture
def clotho(tmp_path: Path) -> Clotho:
    """The binary, with an empty home."""
    return Clotho(tmp_path / "clotho")


@pytest.fixture
def upstream() -> Iterator[Scripted]:
    with running(Scripted()) as upstream:
        yield upstream


@pytest.fixture
def served(clotho: Clotho, upstream: Scripted) -> Iterator[Served]:
    """`clotho serve` in front of `upstream`."""
    with clotho.serve("--upstream", upstream.url) as served:
        yield served
