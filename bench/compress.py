"""Times `compress` beside Hermes 0.19's compressor, on one config. Exits 1 if a target is missed."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import hermes_compressor
from binary import Clotho
from common import BUILD, Json, download, read_jsonl, write_jsonl
from measuring import Run, Verdict, measure, print_table, print_verdicts
from sample_agents import conversation
from scripted import Reply, Scripted, running

TARGET, SUMMARY = 2100, 50
KINDS = 200
MOST_GROWTH = 1.25
LEAST_SHARE_OF_CORES = 0.8


def seed_rows(scratch: Path) -> list[Json]:
    """Half are short, four in ten are mostly tool output, and one in ten is mostly thinking."""
    sizes = [(1, 100, 1000)] * 5 + [(5, 100, 2000)] * 4 + [(5, 1500, 100)]
    clotho = Clotho(scratch / "home")
    clotho.run(
        "import",
        write_jsonl(scratch / "talks.jsonl", (conversation(n, *sizes[n % 10]) for n in range(KINDS))),
    )
    clotho.run("export", "--format", "sharegpt", "--output", scratch / "seed.jsonl")
    return list(read_jsonl(scratch / "seed.jsonl"))


def write_rows(seeds: list[Json], count: int, file: Path) -> Path:
    """Counts are kept by the turn, so no two rows share one, but for the system's."""

    def varied(nth: int) -> Json:
        system, *rest = seeds[nth % KINDS]["conversations"]
        marked = (it["value"].replace("Task ", f"Task {nth}.").replace("est ", f"est {nth}.") for it in rest)
        turns = [turn | {"value": value} for turn, value in zip(rest, marked, strict=True)]
        return {"conversations": [system, *turns]}

    return write_jsonl(file, map(varied, range(count)))


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run compress", description=__doc__)
    parser.add_argument(
        "--rows", type=int, default=10_000, help="then ten times as many, and for the peer a fifth"
    )
    rows = parser.parse_args().rows
    tokenizer, cores = download(), len(os.sched_getaffinity(0))
    table: list[list[object]] = []
    with tempfile.TemporaryDirectory() as folder, running(Scripted()) as endpoint:
        scratch, seeds = Path(folder), seed_rows(Path(folder))
        config = hermes_compressor.write_config(scratch, tokenizer, endpoint.url, TARGET, SUMMARY)

        def summarise(request: Json) -> Reply:
            # A child's peak memory counts this process's, so that must not grow.
            endpoint.requests.clear()
            return Reply("It read the engine's source, and found the cause.")

        def run(name: str, count: int, *flags: str) -> Run:
            file, output = write_rows(seeds, count, scratch / "rows.jsonl"), scratch / "out.jsonl"
            command: list[object] = [BUILD / "clotho", "compress", "--config", config, "--json", *flags]
            command += ["--input", file, "--output", output]
            if name == "Hermes":
                command = [
                    "sh",
                    "-c",
                    '"$@" 2>/dev/null && echo {}',
                    "sh",
                    *hermes_compressor.command(config, file, output),
                ]
            done = measure(command, CLOTHO_HOME=str(scratch / "home"), SCRIPTED_KEY="x")
            metrics = json.loads((scratch / "out_metrics.json").read_text())
            if metrics["summary"]["total_trajectories"] != count or metrics["summarization"]["total_errors"]:
                sys.exit(f"{name} lost rows or summaries: {metrics}")
            asked, over = (
                metrics["summarization"]["total_api_calls"],
                metrics["summary"]["trajectories_still_over_limit"],
            )
            size, speed = round(file.stat().st_size / 2**20), round(count / done.wall_s)
            table.append([name, count, size, speed, round(done.peak_mb), asked, over])
            output.unlink()
            return done

        endpoint.otherwise = summarise
        peer, same = run("Hermes", rows // 5), run("Clotho", rows // 5)
        alone, small = run("Clotho, one thread", rows, "--threads", "1"), run("Clotho", rows)
        large = run("Clotho", 10 * rows)

    print_table(
        ["", "Rows", "File (MB)", "Rows a second", "Peak memory (MB)", "Summaries", "Left over the limit"],
        table,
    )
    print(
        f"\nOn the same rows: {peer.wall_s / same.wall_s:.1f}x Hermes's speed, "
        f"in {same.peak_mb / peer.peak_mb:.0%} of its memory."
    )
    growth, gain, least = (
        large.peak_mb / small.peak_mb,
        alone.wall_s / small.wall_s,
        LEAST_SHARE_OF_CORES * cores,
    )
    verdicts = [
        Verdict(
            f"Ten times the rows take {growth:.2f}x the memory (target: under {MOST_GROWTH})",
            growth < MOST_GROWTH,
        ),
        Verdict(f"{cores} cores give {gain:.2f}x the speed of one (target: {least:.1f})", gain >= least),
    ]
    return 0 if print_verdicts(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
