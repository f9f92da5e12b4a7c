"""Times Clotho at its defaults beside TRL's offline trainers. Exits 1 if a target is missed.

sft  the first 256 tickets with their answers
dpo  256 pairs
kto  512 labelled replies

Each side takes one epoch, and is scored by exact match on the 200 held-out tickets.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from common import BUILD, ROOT, TICKETS
from measuring import Verdict, find_tcmalloc, measure, print_table, print_verdicts

LEAST_SPEEDUP = 4


@dataclass(frozen=True)
class Workload:
    file: str
    rows: int
    least_exact_match: float


WORKLOADS = {
    "sft": Workload("train.jsonl", 256, 0.95),
    "dpo": Workload("pairs.jsonl", 256, 0.80),
    "kto": Workload("rated.jsonl", 512, 0.85),
}


def compare(method: str, scratch: Path) -> list[Verdict]:
    work, data = WORKLOADS[method], scratch / "data.jsonl"
    data.write_text("".join((TICKETS / work.file).read_text().splitlines(keepends=True)[: work.rows]))
    # Replies are scored at up to 24 tokens on both sides.
    scoring = ["--eval-data", TICKETS / "test.jsonl", "--max-tokens", 24]
    ours = measure(
        [BUILD / "clotho", "train", method, "--data", data, *scoring, "--json"],
        CLOTHO_HOME=str(scratch / "home"),
    )
    trl = measure([sys.executable, ROOT / "bench/trl_offline.py", method, data], LD_PRELOAD=find_tcmalloc())
    exact_match, least = ours.output["after"]["success"], work.least_exact_match
    print_table(
        [method, "Steps", "Exact match", "Training (s)", "Peak memory (MB)"],
        (
            [name, run.output["steps"], f"{score:.1%}", f"{run.output['train_s']:.1f}", round(run.peak_mb)]
            for name, run, score in [("Clotho", ours, exact_match), ("TRL", trl, trl.output["exact_match"])]
        ),
    )
    speedup = trl.output["train_s"] / ours.output["train_s"]
    return [
        Verdict(f"{exact_match:.1%} exact match (target {least:.0%})", exact_match >= least),
        Verdict(f"{speedup:.2f}x TRL's speed (target {LEAST_SPEEDUP}x)", speedup >= LEAST_SPEEDUP),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="bench/run", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    all_met = True
    for method in parser.parse_args().workloads:
        with tempfile.TemporaryDirectory() as scratch:
            all_met &= print_verdicts(compare(method, Path(scratch)))
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
