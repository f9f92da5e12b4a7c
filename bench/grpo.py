"""Times Clotho beside TRL's GRPO trainer, one process at a time. Exits 1 if a target is missed.

learn       4 tickets a step, 8 replies to each, of up to 24 tokens
step        2 GSM8K questions a step, 16 replies to each, of exactly 128 tokens
quickstart  our defaults on three seeds, beside 40 steps of TRL's `learn`; runs only when named

`bench/run sft --help` describes the workloads on fixed data: sft, dpo and kto.
`bench/run serve --help` describes the benchmark of the proxy and the store.
"""

import argparse
import json
import shlex
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

from common import BUILD, ROOT, download
from inputs import download_gsm8k
from measuring import Run, Verdict, find_tcmalloc, measure, print_table, print_verdicts

WORKLOADS = ["learn", "step", "quickstart"]
MICRO_BATCHES = [1, 2, 4, 8, 16, 32]

LEAST_SPEEDUP = {"learn": 12, "step": 7}
MOST_MEMORY = 0.5  # Of what TRL takes at MEMORY_MICRO_BATCH.
MEMORY_MICRO_BATCH = 8
QUICKSTART_SEEDS = [0, 1, 2]
QUICKSTART_TRL_STEPS = 40
QUICKSTART_MOST_TIME = 0.25  # Of the time that TRL trains for.
QUICKSTART_BEFORE, QUICKSTART_AFTER = 0.10, 0.85

# TRL's settings. It also trains on truncated replies and on groups without signal, and never stops early.
EQUAL_WORK = shlex.split(
    "--batch-size 32 --group-size 8 --max-tokens 24 --lr 3e-4 --rank 32"
    " --no-eval --no-shuffle --keep-equal-groups --truncated score"
)


def step_s(run: Run) -> float:
    """The first step is left out: it pays for allocation and warm-up."""
    seconds: list[float] = run.output["seconds"]
    return statistics.median(seconds[1:])


@dataclass
class Results:
    """The runs of one workload: TRL's by micro-batch, and ours by seed."""

    trl: dict[int, Run] = field(default_factory=dict)
    clotho: dict[int, Run] = field(default_factory=dict)

    @property
    def fastest_micro_batch(self) -> int:
        return min(self.trl, key=lambda size: step_s(self.trl[size]))


class Bench:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch = args, scratch
        self.results: dict[str, Results] = {name: Results() for name in WORKLOADS if name in args.workloads}
        self.tcmalloc = find_tcmalloc()
        # A child's peak memory starts from its parent's, so this process must not load the libraries.
        with ProcessPoolExecutor(1) as worker:
            self.model = worker.submit(download).result()
            self.gsm8k = args.gsm8k
            if "step" in self.results and not self.gsm8k:
                try:
                    self.gsm8k = worker.submit(download_gsm8k, scratch).result()
                except OSError as error:
                    sys.exit(f"Cannot download GSM8K: {error}\nName a copy with --gsm8k FILE.")

    def learn(self, results: Results) -> None:
        steps = self.args.learn_steps
        run = self.clotho("--steps", steps, "--patience", steps, *EQUAL_WORK)
        self.record(results.clotho, 0, of_length(run, steps))
        self.trl_at_each_micro_batch(results, steps, "learn", "--no-eval")

    def step(self, results: Results) -> None:
        steps = self.args.step_steps
        run = measure([BUILD / "examples/fixed_length", self.model, self.gsm8k, steps])
        self.record(results.clotho, 0, of_length(run, steps))
        self.trl_at_each_micro_batch(results, steps, "step", "--gsm8k", self.gsm8k)

    def quickstart(self, results: Results) -> None:
        for seed in QUICKSTART_SEEDS:
            self.record(results.clotho, seed, self.clotho("--seed", seed))
        size = self.args.quickstart_micro_batch or self.results["learn"].fastest_micro_batch
        self.record(results.trl, size, self.trl(size, QUICKSTART_TRL_STEPS, "learn"))

    def clotho(self, *arguments: object) -> Run:
        home = Path(tempfile.mkdtemp(dir=self.scratch))
        command = [BUILD / "clotho", "train", "grpo", "tickets", "--json", *arguments]
        run = measure(command, CLOTHO_HOME=str(home))
        lines = (home / "runs" / run.output["run_id"] / "metrics.jsonl").read_text().splitlines()
        steps = [json.loads(line) for line in lines]
        run.output["seconds"] = [step["time/step_s"] for step in steps]
        run.output["tokens"] = round(sum(step["tokens/sampled"] for step in steps))
        return run

    def trl(self, micro_batch: int, steps: int, *arguments: object) -> Run:
        command = [sys.executable, ROOT / "bench/trl_grpo.py", *arguments]
        run = measure([*command, "--steps", steps, "--micro-batch", micro_batch], LD_PRELOAD=self.tcmalloc)
        return of_length(run, steps)

    def trl_at_each_micro_batch(self, results: Results, steps: int, *arguments: object) -> None:
        for size in sorted({MEMORY_MICRO_BATCH, *self.args.micro_batches}):
            self.record(results.trl, size, self.trl(size, steps, *arguments))

    def record(self, runs: dict[int, Run], key: int, run: Run) -> None:
        runs[key] = run
        if self.args.json:
            figures = {name: asdict(results) for name, results in self.results.items()}
            self.args.json.write_text(json.dumps(figures, indent=2) + "\n")


def of_length(run: Run, steps: int) -> Run:
    if (done := len(run.output["seconds"])) != steps:
        sys.exit(f"That run took {done} steps, not {steps}, so the work is not equal.")
    return run


def report_speed(workload: str, results: Results) -> list[Verdict]:
    ours, fastest = results.clotho[0], results.fastest_micro_batch
    runs = {"Clotho": ours} | {f"TRL, micro-batch {size}": run for size, run in results.trl.items()}
    print_table(
        [workload, "Steps", "Tokens generated", "Median step (s)", "Peak memory (MB)"],
        (
            [name, len(run.output["seconds"]), run.output["tokens"], f"{step_s(run):.2f}", round(run.peak_mb)]
            for name, run in runs.items()
        ),
    )
    speedup, least = step_s(results.trl[fastest]) / step_s(ours), LEAST_SPEEDUP[workload]
    memory = ours.peak_mb / results.trl[MEMORY_MICRO_BATCH].peak_mb
    return [
        Verdict(f"{speedup:.2f}x TRL's speed at micro-batch {fastest} (target {least}x)", speedup >= least),
        Verdict(
            f"{memory:.1%} of its memory at micro-batch {MEMORY_MICRO_BATCH} (target {MOST_MEMORY:.0%})",
            memory <= MOST_MEMORY,
        ),
    ]


def report_quickstart(results: Results) -> list[Verdict]:
    ((size, trl),) = results.trl.items()
    ours = results.clotho
    before, after = (
        {s: run.output[when]["success"] for s, run in ours.items()} for when in ("before", "after")
    )
    rows = [(f"Clotho, seed {seed}", f"{before[seed]:.1%}", after[seed], run) for seed, run in ours.items()]
    rows.append((f"TRL, micro-batch {size}", "not scored", trl.output["exact_match"], trl))
    print_table(
        ["quickstart", "Before", "After", "Steps", "Training (s)", "Whole command (s)"],
        (
            [
                name,
                was,
                f"{now:.1%}",
                len(run.output["seconds"]),
                round(run.output["train_s"]),
                round(run.wall_s),
            ]
            for name, was, now, run in rows
        ),
    )
    limit = QUICKSTART_MOST_TIME * trl.output["train_s"]
    within = f"(target {limit:.0f} s, {QUICKSTART_MOST_TIME:.0%} of TRL's training)"
    train_s, wall_s = (
        max(run.output["train_s"] for run in ours.values()),
        max(run.wall_s for run in ours.values()),
    )
    return [
        Verdict(
            f"every seed goes from under {QUICKSTART_BEFORE:.0%} to at least {QUICKSTART_AFTER:.0%}",
            max(before.values()) < QUICKSTART_BEFORE and min(after.values()) >= QUICKSTART_AFTER,
        ),
        Verdict(f"the slowest trains for {train_s:.0f} s {within}", train_s <= limit),
        Verdict(f"the slowest whole command takes {wall_s:.0f} s {within}", wall_s <= limit),
    ]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("workloads", nargs="*", default=["learn", "step"], metavar="WORKLOAD", help="default: learn step")
    add("--learn-steps", type=int, default=10, metavar="N", help="default: 10")
    add("--step-steps", type=int, default=4, metavar="N", help="default: 4")
    add(
        "--micro-batches",
        type=int,
        nargs="+",
        choices=MICRO_BATCHES,
        default=[32],
        metavar="N",
        help=f"for TRL to try besides {MEMORY_MICRO_BATCH}; the fastest counts. default: 32",
    )
    add(
        "--quickstart-micro-batch",
        type=int,
        choices=MICRO_BATCHES,
        metavar="N",
        help="default: TRL's fastest on `learn` in this run",
    )
    add("--gsm8k", type=Path, metavar="FILE", help="JSONL of question and answer, in place of the download")
    add("--json", type=Path, metavar="FILE", help="save the raw figures here after each process")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload `{min(unknown)}`; choose from {', '.join(WORKLOADS)}")
    if min(args.learn_steps, args.step_steps) < 2:
        parser.error("the first step is not timed, so ask for at least 2")
    if "quickstart" in args.workloads and "learn" not in args.workloads and not args.quickstart_micro_batch:
        parser.error("`quickstart` needs TRL's fastest micro-batch: add `learn`, or --quickstart-micro-batch")
    if args.gsm8k and not args.gsm8k.is_file():
        parser.error(f"--gsm8k: there is no file {args.gsm8k}")
    return args


def main() -> int:
    args = parse_arguments()
    all_met = True
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args, Path(scratch))
        for name, results in bench.results.items():
            {"learn": bench.learn, "step": bench.step, "quickstart": bench.quickstart}[name](results)
            verdicts = report_quickstart(results) if name == "quickstart" else report_speed(name, results)
            all_met &= print_verdicts(verdicts)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
