"""The engine beside its peers and the processor's peak, one process at a time. Exits 1 if a target is missed.

grpo      `learn` and `step` beside TRL
phases    the share of the processor's measured peak in each phase of `step`, and in the largest products
sampling  beside llama.cpp at bf16, on SmolLM2-135M and 1.7B
avx2      `learn`, with both sides held to AVX2
threads   `step` on one thread and on two
memory    long rows, a shared prefix, the estimate, and 200 steps
gsm8k     the 1.7B model on 300 test items, beside its card
shots     the same, after five worked examples, as the card has it
hour      an hour of GRPO on GSM8K with the 360M model; runs only when named

The last three report, and have no target.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import llama_cpp
import maths
from common import BUILD, MODEL, ROOT, download
from grpo import EQUAL_WORK, step_s
from measuring import Run, Verdict, find_tcmalloc, measure, print_table, print_verdicts

LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
THREADS = len(os.sched_getaffinity(0))
STEP = (2, 16, 100, 128)  # Groups, replies in each, and the tokens of a prompt and of a reply.
ONLY_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
QWEN3_SMALL = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
    "max_position_embeddings": 40_960,
    "tie_word_embeddings": True,
}


def apart(work: Callable[..., Any], *arguments: object) -> Any:
    """A child's peak memory starts from its parent's, so this process must load no large library."""
    with ProcessPoolExecutor(1) as worker:
        return worker.submit(work, *arguments).result()


def speed(work: str, model: Path, *numbers: int, threads: int = THREADS) -> Run:
    return measure([BUILD / "examples/speed", work, model, "auto", threads, *numbers])


def train(scratch: Path, *arguments: object) -> Run:
    log, command = scratch / "log", [BUILD / "clotho", "train", *arguments, "--json"]
    logged = ["sh", "-c", 'exec "$@" 2>"$LOG"', "-", *command]
    run = measure(logged, LOG=str(log), CLOTHO_HOME=tempfile.mkdtemp(dir=scratch))
    ((figure, unit),) = re.findall(r"up to ([\d.]+) ([MG])iB of memory", log.read_text())
    run.output["estimated_mb"] = round(float(figure) * (1024 if unit == "G" else 1))
    run.output["seconds"] = [step["time/step_s"] for step in run.output["metrics"]]
    return run


def at_least(what: str, ratio: float, target: float) -> Verdict:
    return Verdict(f"{what}: {ratio:.2f}x (target {target}x)", ratio >= target)


def grpo(args: argparse.Namespace, scratch: Path) -> list[Verdict]:
    data = ["--gsm8k", args.gsm8k / "train.jsonl"] if args.gsm8k else []
    status = subprocess.run([sys.executable, ROOT / "bench/grpo.py", *data], check=False).returncode
    return [Verdict("GRPO's targets, above", status == 0)]


def phases(args: argparse.Namespace, scratch: Path) -> list[Verdict]:
    small, large = (apart(download, model) for model in (MODEL, LARGE))
    products = {"135M": speed("products", small, 1024).output, "1.7B": speed("products", large, 1024).output}
    peak, kernels = max(it["peak"] for it in products.values()), products["135M"]["kernels"]
    rates = {
        f"{name}, 1,024 rows: {product}": figures[product]
        for name, figures in products.items()
        for product in ("up", "down", "backward")
    }
    rows: list[list[Any]] = [[name, "", rate] for name, rate in rates.items()]
    rows += [[name, f"{s:.2f}", flop / s] for name, (s, flop) in speed("phases", small, *STEP).output.items()]
    print_table(
        [f"{kernels}, with a peak of {peak / 1e9:,.0f} GFLOP/s", "Seconds", "GFLOP/s", "Share of the peak"],
        ([name, seconds, f"{rate / 1e9:,.0f}", f"{rate / peak:.0%}"] for name, seconds, rate in rows),
    )
    least = min(rates.values()) / peak
    return [Verdict(f"the slowest large product reaches {least:.0%} of the peak (target 75%)", least >= 0.75)]


def write_bf16(folder: Path, file: Path) -> None:
    from llama import write_gguf

    write_gguf(folder, file, "BF16")


def sampling(args: argparse.Namespace, scratch: Path) -> list[Verdict]:
    rows, verdicts = [], []
    llama_cpp.build()
    for size, model, prompt, reply in [("135M", MODEL, 100, 128), ("1.7B", LARGE, 16, 16)]:
        folder, file = apart(download, model), scratch / "model.gguf"
        apart(write_bf16, folder, file)
        theirs = llama_cpp.best_rates(file, THREADS, prompt, reply)
        file.unlink()
        one, many = (speed("sample", folder, sequences, prompt, reply + 1).output for sequences in (1, 32))
        ours = {"one": reply / one["decode"], "many": 32 * reply / many["decode"]}
        ours["prompt"] = max(prompt / one["read"], 32 * prompt / many["read"])
        for key, work, target in [
            ("many", "32 sequences", 2),
            ("prompt", "prompts", 1.3),
            ("one", "one sequence", 1),
        ]:
            rows.append([f"{size}, {work}", f"{ours[key]:,.1f}", f"{theirs[key]:,.1f}"])
            verdicts.append(at_least(f"{size}, {work}", ours[key] / theirs[key], target))
    print_table(["Tokens a second", "Clotho", "llama.cpp"], rows)
    return verdicts


def avx2(args: argparse.Namespace, scratch: Path) -> list[Verdict]:
    steps = 4
    ours = train(
        scratch, "grpo", "tickets", "--steps", steps, "--patience", steps, "--kernels", "avx2", *EQUAL_WORK
    )
    command = [sys.executable, ROOT / "bench/trl_grpo.py", "learn", "--no-eval", "--steps", steps]
    trl = measure([*command, "--dtype", "float32"], LD_PRELOAD=find_tcmalloc(), **ONLY_AVX2)
    print_table(
        ["AVX2", "Median step (s)"], [["Clotho", f"{step_s(ours):.2f}"], ["TRL", f"{step_s(trl):.2f}"]]
    )
    return [at_least("beside TRL on AVX2", step_s(trl) / step_s(ours), 2)]


def threads(args: argparse.Namespace, scratch: Path) -> list[Verdict]:
    one, two = (speed("phases", apart(download), *STEP, threads=count).output for count in (1, 2))
    print_table(
        ["Seconds", "One thread", "Two threads"],
        ([name, f"{one[name][0]:.2f}", f"{two[name][0]:.2f}"] for name in one),
    )
    slow, fast = (sum(seconds for seconds, _ in run.values()) for run in (one, two))
    alone, both = (speed("products", apart(download), 1024, threads=count).output["peak"] for count in (1, 2))
    print(f"\nOn registers alone, two threads are {both / alone:.2f}x one.")
    return [at_least("two threads beside one", slow / fast, 1.8)]


def write_trajectory(model: Path, file: Path, length: int) -> None:
    """A conversation of random words, of `length` tokens with SmolLM2's template."""
    from tokenizers import Tokenizer

    tokenizer, rng = Tokenizer.from_file(str(model / "tokenizer.json")), random.Random(0)
    words = [it for it in sorted(tokenizer.get_vocab()) if re.fullmatch("Ġ[a-z]{4,}", it)]
    asked, answer = (" ".join(it[1:] for it in rng.choices(words, k=count)) for count in (length - 545, 512))
    file.write_text(json.dumps({"prompt": asked, "answer": answer}) + "\n")


def write_random_qwen3(folder: Path) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model("qwen3", **QWEN3_SMALL)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


def peaks_by_step(scratch: Path, *arguments: str) -> list[float]:
    """In MB, as each step ends."""
    command = [str(BUILD / "clotho"), "train", *arguments]
    home, peaks = os.environ | {"CLOTHO_HOME": tempfile.mkdtemp(dir=scratch)}, []
    with subprocess.Popen(
        command, env=home, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        for line in run.stderr or []:
            status = Path(f"/proc/{run.pid}/status").read_text()
            if line.startswith("step ") and (found := re.search(r"VmHWM:\s+(\d+)", status)):
                peaks.append(int(found[1]) / 1024)
    return peaks


def memory(args: argparse.Namespace, scratch: Path) -> list[Verdict]:
    small, large, row = apart(download), apart(download, LARGE), scratch / "long.jsonl"
    apart(write_trajectory, large, row, 8192)
    once = ["--data", row, "--steps", 1, "--batch-size", 1, "--no-eval"]
    runs = {
        "1.7B, one long trajectory": train(scratch, "sft", "--model", LARGE, *once, "--max-memory", 8),
        "135M, the same": train(scratch, "sft", *once),
        "135M, `learn`": train(scratch, "grpo", "tickets", "--steps", 4, "--patience", 4, *EQUAL_WORK),
        "135M, the quickstart's start": train(scratch, "grpo", "tickets", "--steps", 4),
    }
    errors = [run.output["estimated_mb"] / run.peak_mb - 1 for run in runs.values()]
    print_table(
        ["Run", "Step (s)", "Estimate (MB)", "Peak (MB)"],
        (
            [name, f"{it.output['step_s']:.1f}", it.output["estimated_mb"], round(it.peak_mb)]
            for name, it in runs.items()
        ),
    )
    long = runs["1.7B, one long trajectory"]
    tokens, worst = long.output["data"]["needed_context"], max(errors, key=abs)
    verdicts = [
        Verdict(
            f"the 1.7B model trains on {tokens:,} tokens in {long.peak_mb:,.0f} MB (target 8 GB)",
            long.peak_mb < 8e9 / 2**20,
        ),
        Verdict(f"the worst estimate is off by {worst:+.0%} (target 20%)", abs(worst) <= 0.2),
    ]

    apart(write_random_qwen3, scratch / "qwen3")
    lengths = {
        length: speed("train", scratch / "qwen3", 1, length - 256, 256, 1) for length in (2048, 4096, 16_384)
    }
    shutil.rmtree(scratch / "qwen3")
    print_table(
        ["Qwen3-0.6B's shape, tokens", "Step (s)", "Peak (MB)"],
        ([f"{length:,}", f"{run.output['step']:.0f}", round(run.peak_mb)] for length, run in lengths.items()),
    )
    short, middle, longest = (run.peak_mb for run in lengths.values())
    growth = ((longest - middle) / (16_384 - 4096)) / ((middle - short) / (4096 - 2048))
    verdicts.append(
        Verdict(f"a later token takes {growth:.2f}x the memory of an early one (target 1.1x)", growth <= 1.1)
    )

    one, eight = (
        min(speed("train", small, rows, 4000, 128, 0).output["step"] for _ in range(2)) for rows in (1, 8)
    )
    claim = f"8 replies of 128 tokens to a prefix of 4,000 take {eight:.1f} s, and one {one:.1f} s"
    verdicts.append(Verdict(f"{claim}: {eight / one:.2f}x (target under 1.5x)", eight < 1.5 * one))

    peaks = peaks_by_step(scratch, "grpo", "tickets", *EQUAL_WORK, "--steps", "200", "--patience", "200")
    claim = f"the peak is {peaks[29]:.0f} MB at step 30, and {peaks[-1]:.0f} MB at step {len(peaks)}"
    return [
        *verdicts,
        Verdict(f"{claim} (target 2% more)", len(peaks) >= 199 and peaks[-1] <= 1.02 * peaks[29]),
    ]


PARTS: dict[str, Callable[[argparse.Namespace, Path], list[Verdict]]]
PARTS = {it.__name__: it for it in (grpo, phases, sampling, avx2, threads, memory)}
PARTS |= {part: partial(maths.run, part=part) for part in ("gsm8k", "shots", "hour")}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="bench/run engine", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(PARTS)[:-1], metavar="PART")
    parser.add_argument(
        "--gsm8k",
        type=Path,
        metavar="FOLDER",
        help="with train.jsonl and test.jsonl, in place of the download",
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"no part `{min(unknown)}`; choose from {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as scratch:
        return int(not all([print_verdicts(PARTS[part](args, Path(scratch))) for part in args.parts]))


if __name__ == "__main__":
    sys.exit(main())
