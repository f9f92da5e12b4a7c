"""The data that both sides of the benchmark use. Imports are late, to keep the importer small."""

from pathlib import Path


def download_gsm8k(folder: Path, split: str = "train") -> Path:
    """Writes a split as JSONL of `question` and `answer`."""
    from datasets import load_dataset

    file = folder / f"gsm8k-{split}.jsonl"
    load_dataset("openai/gsm8k", "main", split=split).to_json(file)
    return file
