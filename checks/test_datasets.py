"""What `export` and `compress` write, loaded by `datasets`; and `--push`, beside huggingface_hub."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
from datasets import Dataset, disable_progress_bars, load_dataset
from huggingface_hub import DatasetCard

from binary import Clotho
from common import read_jsonl, write_jsonl
from hub import Hub
from sample_agents import conversation
from scripted import running

BUILDERS = {"jsonl": "json", "parquet": "parquet", "arrow": "arrow"}
JSON_TEXT = ["tools", "metadata", "tool_stats", "tool_error_counts"]

disable_progress_bars()


def load(file: Path) -> Dataset:
    builder = BUILDERS[file.suffix[1:]]
    return load_dataset(builder, data_files=str(file), split="train", cache_dir=str(file.parent / "cache"))


def plain(value: Any, name: str = "") -> Any:
    """Without a table's nulls or the timestamp, which `datasets` may parse, and with JSON text parsed."""
    if isinstance(value, str) and name in JSON_TEXT:
        return json.loads(value)
    if isinstance(value, dict) and name not in JSON_TEXT:
        return {key: plain(it, key) for key, it in value.items() if it is not None and key != "timestamp"}
    return [plain(it) for it in value] if isinstance(value, list) and name not in JSON_TEXT else value


@pytest.fixture(scope="module")
def rated(tmp_path_factory: pytest.TempPathFactory) -> Clotho:
    folder = tmp_path_factory.mktemp("rated")
    clotho, talks = Clotho(folder / "home"), [conversation(nth, 4, 100, 100) for nth in range(6)]
    bare = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}
    clotho.run("import", write_jsonl(folder / "talks.jsonl", [bare, *talks]))
    for summary in clotho.run("list"):
        clotho.run("rate", summary["id"], "bad", "--correction", "It still fails.")
    clotho.run(
        "import", write_jsonl(folder / "more.jsonl", [conversation(nth, 3, 100, 100) for nth in (7, 8)])
    )
    return clotho


@pytest.mark.parametrize("form", ["sharegpt", "openai", "sft", "dpo", "kto"])
def test_every_export_loads_with_nothing_added_or_lost(form: str, rated: Clotho, tmp_path: Path) -> None:
    files = [tmp_path / f"rows.{extension}" for extension in BUILDERS]
    for file in files:
        rated.run("export", "--format", form, "--output", file)
    written = [plain(row) for row in read_jsonl(files[0])]
    if form != "sharegpt":
        assert len({json.dumps(row["tools"]) for row in written}) > 1, "the tools are unlike"
    loaded = [load(file) for file in files]
    for dataset in loaded:
        assert [plain(row) for row in dataset] == written
    assert loaded[1].features == loaded[2].features


def test_a_long_jsonl_loads_though_calls_and_metrics_first_come_late(
    clotho: Clotho, model_dir: Path, tmp_path: Path
) -> None:
    talks = [{"prompt": f"{nth}?", "completion": "la " * 1000} for nth in range(4000)]
    clotho.run("import", write_jsonl(tmp_path / "talks.jsonl", [*talks, conversation(0, 6, 100, 4000)]))
    clotho.run("export", "--format", "openai", "--output", tmp_path / "openai.jsonl")
    assert (tmp_path / "openai.jsonl").stat().st_size > 11 << 20
    assert len(set(load(tmp_path / "openai.jsonl")["id"])) == 4001

    clotho.run("export", "--format", "sharegpt", "--output", tmp_path / "rows.jsonl")
    clotho.run("compress", "--data", tmp_path / "rows.jsonl", "--tokenizer", model_dir, "--max-length=2500")
    rows = load(tmp_path / "rows_compressed.jsonl")
    assert len(rows) == 4001 and rows[-1]["compression_metrics"]["was_compressed"]


def test_compressed_exports_and_batch_rows_share_one_schema(
    rated: Clotho, model_dir: Path, tmp_path: Path
) -> None:
    rated.run("export", "--format", "sharegpt", "--output", tmp_path / "export.parquet")
    rated.run("export", "--format", "sharegpt", "--output", tmp_path / "export.jsonl")
    batch = [
        {
            "prompt_index": nth,
            "conversations": row["conversations"],
            "metadata": {"batch_num": 0, "model": "scripted"},
            "completed": True,
            "partial": False,
            "api_calls": 5,
            "toolsets_used": ["web"] * (nth % 3),
            "tool_stats": {f"tool_{nth}": {"count": 1, "success": 1, "failure": 0}},
            "tool_error_counts": {f"tool_{nth}": 0},
            "sample_index": 0,
            "reward": nth / 4,
        }
        for nth, row in enumerate(read_jsonl(tmp_path / "export.jsonl"))
    ]
    (tmp_path / "run").mkdir()
    write_jsonl(tmp_path / "run/batch_0.jsonl", batch[:1])
    write_jsonl(tmp_path / "run/batch_1.jsonl", batch[1:])
    flags = ["--data", tmp_path / "run", "--tokenizer", model_dir, "--max-length", "500"]
    for extension in BUILDERS:
        folder = tmp_path / extension
        rated.run("compress", *flags, "--output", folder, "--file-format", extension)
        if extension == "jsonl":
            rows = load(folder / "batch_1.jsonl")
        else:
            # The card tells `datasets` which files of the folder are data.
            rows = load_dataset(str(folder), split="train", cache_dir=str(tmp_path / "cache"))
            assert len(rows) == len(batch) and rows.features == load(tmp_path / "export.parquet").features
        for found, row in zip(list(rows)[-8:], batch[1:], strict=True):
            assert found.pop("compression_metrics")["still_over_limit"]
            assert plain(found) == row


THEIR_PUSH = """
import sys
from huggingface_hub import CommitOperationAdd, create_commit, create_repo
create_repo("me/rows", repo_type="dataset", private=True)
files = [CommitOperationAdd("rows.parquet", sys.argv[1]), CommitOperationAdd("README.md", sys.argv[2])]
create_commit("me/rows", files, repo_type="dataset", commit_message="Upload 9 rows with Clotho")
"""


@pytest.mark.parametrize("part", [1 << 20, 1000])
def test_a_push_sends_what_huggingface_hub_sends(
    part: int, rated: Clotho, tmp_path: Path, monkeypatch: Any
) -> None:
    file = tmp_path / "rows.parquet"
    with running(Hub(part)) as ours, running(Hub(part)) as theirs, monkeypatch.context() as patch:
        variables = {
            "HF_ENDPOINT": ours.url,
            "HF_TOKEN": "hf_mock",
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
        }
        for name, value in variables.items():
            patch.setenv(name, value)
        done = rated.run("export", "--format", "openai", "--output", file, "--push", "me/rows")
        quiet = {"HF_ENDPOINT": theirs.url, "HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        subprocess.run(
            [sys.executable, "-c", THEIR_PUSH, file, done["card"]], env=os.environ | quiet, check=True
        )
    print(f"\n{len(ours.writes)} requests that write", end="")
    assert ours.writes == theirs.writes

    (tmp_path / "clone").mkdir()
    for name, content in ours.files.items():
        (tmp_path / "clone" / name).write_bytes(content)
    assert DatasetCard.load(tmp_path / "clone/README.md").data.size_categories == ["n<1K"]
    rows = load_dataset(str(tmp_path / "clone"), split="train", cache_dir=str(tmp_path / "cache"))
    assert len(rows) == done["rows"] == 9
