"""Real maths: GSM8K with SmolLM2-1.7B-Instruct, and then an hour of GRPO with the 360M model."""

import argparse
import math
import re
import subprocess
import time
from pathlib import Path

from binary import Clotho
from common import Json, read_jsonl, write_jsonl
from inputs import download_gsm8k
from measuring import Verdict, print_table

LARGE, MIDDLE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("1.7B", "360M"))
ITEMS, SHOTS, CARD = 300, 5, "48.2%"
MINUTES = 60
# Chosen beforehand, but for the temperature: at 1, only 2% of replies to training items are right.
TRAINING = "--lr 1e-4 --temperature 0.6 --group-size 8 --batch-size 32 --refill-rounds 2 --patience 20"


def share(hits: list[bool]) -> str:
    """With its 95% Wilson interval."""
    n, z2, p = len(hits), 1.96**2, sum(hits) / len(hits)
    middle, half = p + z2 / (2 * n), math.sqrt(z2 * (p * (1 - p) + z2 / (4 * n)) / n)
    low, high = (100 * (middle + side * half) / (1 + z2 / n) for side in (-1, 1))
    return f"{p:.1%} ({abs(low):.1f} to {high:.1f})"


def with_shots(shots: list[Json], row: Json) -> Json:
    """Worked examples from the training split, as earlier turns."""
    turns = [turn for shot in shots for turn in (("user", shot["question"]), ("assistant", shot["answer"]))]
    messages = [{"role": role, "content": text} for role, text in [*turns, ("user", row["question"])]]
    return {"prompt": messages, "answer": row["answer"]}


def evaluate(clotho: Clotho, training: Path, test: Path, shots: int) -> None:
    task: list[str | Path] = ["gsm8k"]
    if shots:
        shown = list(read_jsonl(training))[:shots]
        test = write_jsonl(test.with_name("shots.jsonl"), (with_shots(shown, it) for it in read_jsonl(test)))
        task = [test, "--reward", "number"]
    score = clotho.run("eval", *task, "--model", LARGE, "--eval-data", test)
    right = f"{score['success']:.1%} ({100 * score['low']:.1f} to {100 * score['high']:.1f})"
    print_table(
        ["SmolLM2-1.7B-Instruct", "Items", "Right (95%)", "Cut off"],
        [
            [f"{shots} shots", score["n"], right, score["truncated"]],
            [f"Its card, {SHOTS} shots", "", CARD, ""],
        ],
    )


def judge(clotho: Clotho, model: str | Path, test: Path) -> dict[str, list[bool]]:
    """Each item's outcome. The reward finds a reply's number without a box, so format is apart from it."""
    folder = test.with_name("evals")
    clotho.run(
        "env",
        "evaluate",
        "gsm8k",
        "--model",
        model,
        "--eval-data",
        test,
        "--env.data_dir_to_save_evals",
        folder,
    )
    samples = list(read_jsonl(folder / "samples.jsonl"))
    boxed = [bool(re.search(r"\\boxed\{[^}]+\}", it["messages"][-1]["content"] or "")) for it in samples]
    return {"Right": [it["success"] for it in samples], "Has a box": boxed}


def learn(clotho: Clotho, training: Path, test: Path) -> None:
    before = judge(clotho, MIDDLE, test)
    flags: list[str | Path] = ["--model", MIDDLE, "--data", training, "--no-eval", "--steps", "100000"]
    with clotho.start("train", "grpo", "gsm8k", *flags, *TRAINING.split()) as trainer:
        begun = time.monotonic()
        try:
            trainer.wait(60 * MINUTES)
        except subprocess.TimeoutExpired:
            trainer.terminate()
    result, minutes = clotho.run("run", "results"), (time.monotonic() - begun) / 60
    (checkpoint,) = (clotho.home / "runs" / result["run_id"] / "checkpoints").iterdir()
    after = judge(clotho, checkpoint, test)

    def changes(name: str) -> str:
        pairs = list(zip(before[name], after[name], strict=True))
        return f"{pairs.count((False, True))} and {pairs.count((True, False))}"

    print_table(
        [
            f"360M, {result['steps']} steps in {minutes:.0f} min",
            "Before (95%)",
            "After (95%)",
            "Items gained and lost",
        ],
        ([name, share(before[name]), share(after[name]), changes(name)] for name in before),
    )


def run(args: argparse.Namespace, scratch: Path, part: str) -> list[Verdict]:
    training, test = (
        args.gsm8k / f"{split}.jsonl" if args.gsm8k else download_gsm8k(scratch, split)
        for split in ("train", "test")
    )
    clotho, test = (
        Clotho(scratch / "maths"),
        write_jsonl(scratch / "first.jsonl", list(read_jsonl(test))[:ITEMS]),
    )
    if part == "hour":
        learn(clotho, training, test)
    else:
        evaluate(clotho, training, test, SHOTS if part == "shots" else 0)
    return []
