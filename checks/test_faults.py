"""Kills, a full disk, and a long day. `docs/durability.md` has what is promised."""

import json
import os
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from binary import Clotho, Served, write_tiny_model
from common import ROOT, write_jsonl
from scripted import Scripted


@pytest.mark.parametrize("least", [30, pytest.param(300, marks=pytest.mark.long)])
def test_nothing_acknowledged_is_lost_or_repeated(least: int, tmp_path: Path) -> None:
    # The disk that fills is one in memory, which only this process and its children can see.
    script = 'mount -t tmpfs -o size=256m tmpfs "$1" && exec "$0" -m faults "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, sys.executable, str(tmp_path)]
    seed = os.environ.get("CLOTHO_FAULT_SEED", "0")
    result = json.loads(subprocess.check_output([*command, str(least), seed], cwd=ROOT / "checks"))
    print(f"\n{result}", end="")
    assert sum(result["faults"].values()) >= least and all(result["kept"].values())
    assert {name.split()[1] for name in result["faults"]} == {"killed", "full"}
    if least > 200:
        assert len(result["faults"]) == 2 * len(result["kept"]), "each writer met each fault"


def converse(served: Served, client: int, stop: threading.Event) -> int:
    """Relayed and local, plain and streamed, rated or hung up on; and the page looks in."""
    for nth in count():
        if stop.wait(0.05):
            break
        messages = [{"role": "user", "content": f"say {client} {nth} " + "red blue " * (nth % 50)}]
        body = {"model": ("scripted", "clotho/live")[nth % 2], "max_tokens": 8, "stream": nth % 3 > 0}
        if nth % 7 == 0:
            served.send("/v1/chat/completions", body | {"messages": messages}, {}).close()
            continue
        turn = served.chat(messages, **body)
        if nth % 5 == 0:
            served.post("/v1/feedback", {"id": turn, "rating": "good"})
        if nth % 100 == 1:
            assert served.get("/ui/api/trajectories") and served.get("/ui/api/runs") is not None
    return nth


@pytest.mark.parametrize("seconds", [20, pytest.param(600, marks=pytest.mark.long)])
def test_serve_stays_flat_beside_a_training_run(
    seconds: int, clotho: Clotho, upstream: Scripted, tmp_path: Path
) -> None:
    clotho.run("config", "set", "model", write_tiny_model(tmp_path / "model"))
    data = write_jsonl(
        tmp_path / "rows.jsonl", ({"prompt": "say " * n, "answer": "yes"} for n in range(1, 99))
    )
    flags = ["--steps", "10000000", "--checkpoint-every", "200", "--threads", "1", "--no-eval"]
    stop, samples = threading.Event(), []
    with (
        clotho.serve("--upstream", upstream.url, "--model", "live", "--threads", "1") as served,
        clotho.start("train", "sft", "--data", data, *flags, quiet=True) as trainer,
        ThreadPoolExecutor() as pool,
    ):
        clients = [pool.submit(converse, served, client, stop) for client in range(4)]
        try:
            for _ in range(100):
                time.sleep(seconds / 100)
                status = dict(
                    it.split(":") for it in Path(f"/proc/{served.pid}/status").read_text().splitlines()
                )
                files = list(Path(f"/proc/{served.pid}/fd").iterdir())
                samples.append((int(status["RssAnon"].split()[0]) / 1024, len(files)))
            assert trainer.poll() is None
        finally:
            stop.set()
            trainer.terminate()
        requests = sum(client.result() for client in clients)
        assert served.get("/health")["recording"]["failed"] == 0

    # The first two fifths are for the caches to fill.
    (memory, files), (last_memory, last_files) = (
        [statistics.median(series) for series in zip(*fifth, strict=True)]
        for fifth in (samples[40:60], samples[80:])
    )
    steps = clotho.run("run", "status")["step"]
    print(f"\n{requests:,} requests and {steps:,} steps; {memory:.1f} to {last_memory:.1f} MB,", end=" ")
    print(f"{files} to {last_files} files", end="")
    assert requests > seconds and steps > 0
    assert last_memory <= 1.05 * memory + 3 and last_files <= files + 4
