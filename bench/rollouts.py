"""Times sandboxed rollouts against a scripted endpoint. Exits 1 if a target is missed.

Each rollout makes ten terminal calls, which append to a file that its reward then reads.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from common import BUILD, Json
from measuring import Verdict, measure, print_table, print_verdicts
from scripted import Call, Reply, Scripted, running

CALLS = 10
COMMAND = "printf x >> marks"
MOST_OVERHEAD_MS = 10


def run(rollouts: int, concurrency: int, scratch: Path) -> tuple[float, float]:
    """The whole command's milliseconds for each call, and its peak memory."""
    # No rollout gets its second turn until this many have a sandbox.
    together = threading.Barrier(concurrency, timeout=60)

    def play(request: Json) -> Reply:
        made = sum(message["role"] == "tool" for message in request["messages"])
        if made == 1:
            together.wait()
        return Reply(calls=(Call("terminal", {"command": COMMAND}),)) if made < CALLS else Reply("Done.")

    env = {
        "eval_items": [{"prompt": f"Task {nth}"} for nth in range(rollouts)],
        "items": [{"prompt": "Unused"}],
        "enabled_toolsets": ["terminal"],
        "rewards": [{"file": "marks", "exact": "x" * CALLS}],
    }
    (scratch / "marks.yaml").write_text(json.dumps(env))
    with running(Scripted()) as endpoint:
        endpoint.otherwise = play
        model = ["--base-url", endpoint.url, "--model", "scripted", "--concurrency", concurrency]
        ours = measure(
            [BUILD / "clotho", "eval", scratch / "marks.yaml", *model, "--json"],
            CLOTHO_HOME=str(scratch / "home"),
        )
    if (ours.output["n"], ours.output["success"]) != (rollouts, 1):
        sys.exit(f"Not every rollout made its calls: {ours.output}")
    return ours.wall_s * 1000 / (rollouts * CALLS), ours.peak_mb


def bare(scratch: Path, calls: int = 500) -> float:
    """The same command's milliseconds with no sandbox, no endpoint and no Clotho."""
    start = time.perf_counter()
    for _ in range(calls):
        subprocess.run(["bash", "-c", COMMAND], cwd=scratch, check=True)
    return (time.perf_counter() - start) * 1000 / calls


def main() -> int:
    argparse.ArgumentParser(prog="bench/run rollouts", description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        runs = {"256 at once": run(1024, 256, scratch), "One at a time": run(64, 1, scratch)}
        rows = [[name, f"{ms:.2f}", round(peak_mb)] for name, (ms, peak_mb) in runs.items()]
        rows.append(["The shell alone", f"{bare(scratch):.2f}", ""])
    print_table(["Rollouts", "For each call (ms)", "Peak memory (MB)"], rows)
    verdicts = [
        Verdict(f"{name}: {ms:.2f} ms a call (target: under {MOST_OVERHEAD_MS})", ms < MOST_OVERHEAD_MS)
        for name, (ms, _) in runs.items()
    ]
    return 0 if print_verdicts(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
