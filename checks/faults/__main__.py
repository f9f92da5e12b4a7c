"""Runs every writer side by side on one home, round after round, while killing them and filling the disk.

Usage: python -m faults FOLDER FAULTS SEED. FOLDER must be a small file system of its own, since it is filled.
The seed fixes each round's faults and their delays. Where they land also depends on the scheduler.
"""

import json
import os
import random
import shutil
import sqlite3
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import cycle
from pathlib import Path

from faults.writers import WRITERS, Fault, Shop, Writer
from scripted import Scripted, running

LARGEST_DISK = 1 << 30


def fill(ballast: Path, delay: float, slack: int) -> None:
    time.sleep(delay)
    with ballast.open("wb") as file, suppress(OSError):  # A writer may take the last of it first.
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(ballast).free - slack)


def play_round(writers: list[Writer], rng: random.Random, ballast: Path, fills: bool) -> list[str]:
    """The faults that struck."""
    for writer in writers:
        writer.check()
    faults = [
        Fault(kill_at=None if fills or rng.random() < 0.15 else rng.random(), fills=fills) for _ in writers
    ]
    with ThreadPoolExecutor(len(writers) + 1) as pool:
        delay, slack = rng.choice([0, rng.random() ** 2]), rng.choice([0, 0, 4096, 100_000])
        filling = fills and pool.submit(fill, ballast, delay, slack)
        if filling and not delay:  # Or the quickest writers would never meet it.
            filling.result()
        struck = list(pool.map(lambda writer, fault: writer.attempt(fault), writers, faults))
    if filling:
        filling.result()
        ballast.unlink()
    return [f"{writer.name} {how}" for writer, how in zip(writers, struck, strict=True) if how]


def main(folder: Path, least: int, seed: int) -> dict[str, object]:
    assert folder.is_mount() and shutil.disk_usage(folder).total <= LARGEST_DISK, __doc__
    rng, tally = random.Random(seed), Counter[str]()
    with running(Scripted()) as upstream:
        shop = Shop.open(folder, upstream.url)
        writers = [kind(shop) for kind in WRITERS]
        with ThreadPoolExecutor(len(writers)) as pool:  # Each learns how long it takes beside the others.
            list(pool.map(lambda writer: writer.attempt(Fault()), writers))
        rounds = cycle([True, False, False])
        while tally.total() < least:
            tally.update(play_round(writers, rng, folder / "ballast", fills=next(rounds)))
        for writer in writers:
            writer.check()
            writer.attempt(Fault())
            writer.check()
        kept = {writer.name: writer.audit() for writer in writers}
    for file in folder.rglob("*.db"):
        with closing(sqlite3.connect(file)) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)], file
            assert not database.execute("PRAGMA foreign_key_check").fetchall(), file
    return {"faults": dict(sorted(tally.items())), "kept": kept}


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))))
