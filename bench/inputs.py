"""The data that both sides of the benchmark use. Imports are late, to keep the importer small."""

from pathlib import Path


def download_gsm8k(folder: Path) -> Path:
    """Writes the training split as JSONL of `question` and `answer`."""
    from datasets import load_dataset

    file = folder / "gsm8k.jsonl"
    load_dataset("openai/gsm8k", "main", split="train").to_json(file)
    return file
