"""Times `clotho batch` beside Hermes 0.19's batch runner. Exits 1 if a target is missed."""

import argparse
import ctypes
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from common import BUILD, Json
from hermes_batch import HermesBatch
from measuring import Verdict, print_table, print_verdicts
from scripted import Call, Handler, Reply, Scripted, running

LEAST_SPEED_UP = 20
MOST_MEMORY_SHARE = 0.1
MOST_GROWTH = 1.1
SAMPLE_EVERY_S = 0.1
LIBC = ctypes.CDLL(None)
ANSWER = "The answer follows from the facts that were given, and needs no further checking. " * 5


class KeepAlive(Handler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True


class Endpoint(Scripted):
    """Answers at once, and never twice alike. It always reasons, or Hermes would keep no row."""

    def __init__(self) -> None:
        super().__init__()
        self.RequestHandlerClass = KeepAlive
        self.first_request: float | None = None

    def answer(self, request: Json) -> Reply:
        self.first_request = self.first_request or time.perf_counter()
        last = request["messages"][-1]
        if last["role"] == "user" and last["content"].startswith("Run"):
            return Reply(
                reasoning="The terminal will tell.", calls=(Call("terminal", {"command": "echo 42"}),)
            )
        return Reply(f"{ANSWER}{time.perf_counter_ns()}", reasoning="Nothing more is needed.")

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            raise


@dataclass(frozen=True)
class Run:
    rows: int
    wall_s: float
    working_s: float
    """From the first request to the end."""
    tree_mb: float
    """The most that it and its descendants held together, with a shared page counted once."""
    own_mb: float
    """The peak resident size of the first process alone."""


def family(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for file in Path(f"/proc/{pid}/task").glob("*/children"):
            with suppress(OSError):
                for child in file.read_text().split():
                    if not shares_memory(pid, int(child)):
                        yield from family(int(child))


def shares_memory(parent: int, child: int) -> bool:
    """Between `vfork` and `exec` a child runs in its parent's memory, and reports all of it as its own."""
    kcmp, kcmp_vm = {"x86_64": 312, "aarch64": 272}.get(platform.machine()), 1
    return kcmp is not None and LIBC.syscall(kcmp, parent, child, kcmp_vm, 0, 0) == 0


def megabytes(pid: int, file: str, field: str) -> float:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/{file}").read_text().split(f"\n{field}:")[1].split()[0]) / 1024
    return 0


@dataclass(frozen=True)
class Bench:
    scratch: Path
    endpoint: Endpoint
    workers: int

    def run(self, command: list[str], environment: dict[str, str], verb: str, rows: int) -> Run:
        with (self.scratch / "p.jsonl").open("w") as dataset:
            for nth in range(rows):
                print(
                    json.dumps({"prompt": f"{verb} task {nth}, and say in plain words what came of it."}),
                    file=dataset,
                )
        # Hermes gives each worker whole batches, so there must be enough of them to go round.
        flags = ["--dataset_file=p.jsonl", "--run_name=r", "--distribution=terminal_only"]
        flags += [
            f"--num_workers={self.workers}",
            f"--batch_size={min(1000, max(1, rows // self.workers // 4))}",
        ]
        print(f"{rows} rows: {' '.join(command + flags)}", file=sys.stderr)
        self.endpoint.first_request, tree_mb, own_mb, start = None, 0.0, 0.0, time.perf_counter()
        with tempfile.TemporaryFile("w+") as log:
            process = subprocess.Popen(
                command + flags, cwd=self.scratch, env=environment, stdout=log, stderr=log
            )
            while process.returncode is None:
                tree_mb = max(
                    tree_mb, sum(megabytes(it, "smaps_rollup", "Pss") for it in family(process.pid))
                )
                own_mb = max(own_mb, megabytes(process.pid, "status", "VmHWM"))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(SAMPLE_EVERY_S)
            end = time.perf_counter()
            if process.returncode != 0 or self.endpoint.first_request is None:
                log.seek(0)
                sys.exit(f"It ended with status {process.returncode}:\n{log.read()[-2000:]}")
        self.check(rows, calls=int(verb == "Run"))
        return Run(rows, end - start, end - self.endpoint.first_request, tree_mb, own_mb)

    def check(self, rows: int, calls: int) -> None:
        indices = []
        with (self.scratch / "data/r/trajectories.jsonl").open() as merged:
            for row in map(json.loads, merged):
                if row["completed"] and row["tool_stats"]["terminal"]["success"] == calls:
                    indices.append(row["prompt_index"])
        if sorted(indices) != list(range(rows)):
            sys.exit(f"There are {len(indices)} good rows for {rows} prompts.")
        shutil.rmtree(self.scratch / "data")

    def ours(self, verb: str, rows: int) -> Run:
        command = [str(BUILD / "clotho"), "batch", f"--base_url={self.endpoint.url}", "--model=scripted"]
        return self.run(command, {"PATH": os.defpath, "HOME": str(self.scratch)}, verb, rows)


def compare(bench: Bench, rows: int) -> list[Verdict]:
    hermes, table, verdicts = HermesBatch.set_up(bench.scratch / "hermes", bench.endpoint.url), [], []
    bench.run(hermes.command, hermes.environment, "Run", 1)  # Fills Python's caches and its home.
    for name, verb in ("One reply", "Answer"), ("A command, then a reply", "Run"):
        theirs, ours = bench.run(hermes.command, hermes.environment, verb, rows), bench.ours(verb, rows)
        # Ours may end between two samples of its memory, so it runs again for longer.
        longer = bench.ours(verb, 20 * rows)
        # Each doubt goes to Hermes: its start is not timed, and ours is given the largest size seen.
        rates, sizes = (
            (rows / theirs.working_s, rows / ours.wall_s),
            (theirs.tree_mb, max(ours.tree_mb, ours.own_mb, longer.tree_mb, longer.own_mb)),
        )
        table.append([name, *(f"{rate:.1f}" for rate in rates), *(f"{size:.0f}" for size in sizes)])
        speed_up, share = rates[1] / rates[0], sizes[1] / sizes[0]
        verdicts += [
            Verdict(
                f"{name}: {speed_up:.0f}x the rows a second (target: {LEAST_SPEED_UP}x)",
                speed_up >= LEAST_SPEED_UP,
            ),
            Verdict(
                f"{name}: {share:.3f} of the memory (target: {MOST_MEMORY_SHARE})", share <= MOST_MEMORY_SHARE
            ),
        ]
    print_table(["Each row", "Hermes (rows/s)", "Clotho (rows/s)", "Hermes (MB)", "Clotho (MB)"], table)
    return verdicts


def scale(bench: Bench, rows: int) -> Verdict:
    small, large = runs = [bench.ours("Answer", rows // 10), bench.ours("Answer", rows)]
    print()
    print_table(
        ["Rows", "Rows/s", "Peak (MB)"],
        [[it.rows, f"{it.rows / it.wall_s:.0f}", f"{it.own_mb:.1f}"] for it in runs],
    )
    growth = large.own_mb / small.own_mb
    return Verdict(
        f"Ten times the rows take {growth:.2f}x the memory (target: {MOST_GROWTH}x)", growth <= MOST_GROWTH
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run batch", description=__doc__)
    parser.add_argument("--rows", type=int, default=160, help="for both runners")
    parser.add_argument(
        "--most-rows", type=int, default=100_000, help="for Clotho alone, after a tenth of them"
    )
    parser.add_argument("--workers", type=int, default=4)
    options = parser.parse_args()
    if not any(Path("/proc/self/task").glob("*/children")):
        sys.exit("This kernel does not list a process's children, so Hermes's workers cannot be measured.")
    with tempfile.TemporaryDirectory() as folder, running(Endpoint()) as endpoint:
        bench = Bench(Path(folder), endpoint, options.workers)
        verdicts = [*compare(bench, options.rows), scale(bench, options.most_rows)]
    return 0 if print_verdicts(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
