"""`compress`, counted again by transformers, and beside Hermes's own compressor."""

import json
import subprocess
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import pytest

import hermes_compressor
from binary import Clotho
from common import Json, read_jsonl, write_jsonl
from sample_agents import conversation
from scripted import Reply, Scripted

TARGET = 2600
ROLES = {"system": "system", "human": "user", "gpt": "assistant", "tool": "user"}


@dataclass(frozen=True)
class Bench:
    clotho: Clotho
    rows: Path
    """Our ShareGPT: a short row, one that is mostly tool output, and one that is mostly thinking."""
    config: Path

    def compress(self, *flags: str | Path) -> list[Json]:
        done = self.clotho.run("compress", "--data", self.rows, "--config", self.config, *flags)
        return list(read_jsonl(Path(done["output"])))


@pytest.fixture
def bench(clotho: Clotho, upstream: Scripted, model_dir: Path, tmp_path: Path, monkeypatch: Any) -> Bench:
    monkeypatch.setenv("SCRIPTED_KEY", "x")
    upstream.otherwise = lambda request: Reply("It read the engine's source.")
    talks = [conversation(0, 1, 100, 100), conversation(1, 6, 100, 2000), conversation(2, 6, 1500, 100)]
    clotho.run("import", write_jsonl(tmp_path / "talks.jsonl", talks))
    clotho.run("export", "--format", "sharegpt", "--output", tmp_path / "rows.jsonl")
    config = hermes_compressor.write_config(tmp_path, model_dir, upstream.url, TARGET, 50)
    return Bench(clotho, tmp_path / "rows.jsonl", config)


@pytest.mark.parametrize("template", [None, "qwen3"])
def test_counts_are_those_of_the_models_template(
    template: str | None, bench: Bench, tokenizer: Any, tmp_path: Path
) -> None:
    tokenizer.save_pretrained(tmp_path / "target")
    own = tmp_path / "target/chat_template.jinja"
    if template:
        own.write_text(distribution("trl").locate_file(f"trl/chat_templates/{template}.jinja").read_text())

    def count(row: Json) -> int:
        talk = [{"role": ROLES[turn["from"]], "content": turn["value"]} for turn in row["conversations"]]
        return len(tokenizer.apply_chat_template(talk, chat_template=own.read_text(), return_dict=False))

    before, after = list(read_jsonl(bench.rows)), bench.compress("--tokenizer", tmp_path / "target")
    print(f"\n{[count(row) for row in before]} tokens became {[count(row) for row in after]}")
    assert after[0] == before[0]
    for old, new, has_summary in zip(before[1:], after[1:], [False, True], strict=True):
        metrics = new["compression_metrics"]
        assert metrics["original_tokens"] == count(old) > TARGET >= count(new) == metrics["compressed_tokens"]
        assert (metrics["turns_removed"] > 0) == has_summary


def keys(tree: Json) -> set[str]:
    nested = (f"{name}.{key}" for name, it in tree.items() if isinstance(it, dict) for key in keys(it))
    return {*tree, *nested}


def test_hermes_compresses_our_sharegpt_and_each_reads_the_others_result(
    bench: Bench, tmp_path: Path
) -> None:
    def hermes(rows: Path, name: str) -> Json:
        command = hermes_compressor.command(bench.config, rows, tmp_path / f"{name}.jsonl")
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return dict(json.loads((tmp_path / f"{name}_metrics.json").read_text()))

    ours = bench.compress("--output", tmp_path / "ours.jsonl")
    both = write_jsonl(tmp_path / "both.jsonl", [*read_jsonl(bench.rows), *ours])
    metrics, theirs = hermes(both, "theirs"), list(read_jsonl(tmp_path / "theirs.jsonl"))
    print(f"\n{metrics['summary']}")
    assert (
        metrics["summary"]["trajectories_compressed"] == 2 and metrics["summarization"]["total_errors"] == 0
    )
    assert theirs[3:] == ours, "by Hermes's count too, our rows fit"
    assert keys(metrics) == keys(json.loads((tmp_path / "ours_metrics.json").read_text()))
    assert keys(theirs[2]["compression_metrics"]) <= keys(ours[2]["compression_metrics"])
    assert Clotho(tmp_path / "empty").run("import", tmp_path / "theirs.jsonl")["skipped"] == 0
