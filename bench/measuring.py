"""Measuring a process, and reporting on it."""

import ctypes.util
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from common import Json


@dataclass
class Run:
    """One process, measured from outside."""

    wall_s: float
    peak_mb: float
    output: Json


def measure(command: list[object], **environment: str) -> Run:
    words = [str(word) for word in command]
    print(f"$ {shlex.join(words)}", file=sys.stderr)
    start = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(words, stdout=output, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            sys.exit(f"Ended with status {process.returncode}: {shlex.join(words)}")
        output.seek(0)
        return Run(wall_s, usage.ru_maxrss / 1024, json.load(output))


def find_tcmalloc() -> str:
    if library := ctypes.util.find_library("tcmalloc_minimal"):
        return library
    sys.exit("TRL is timed with tcmalloc, which is missing. Install it: apt-get install libtcmalloc-minimal4")


@dataclass(frozen=True)
class Verdict:
    claim: str
    met: bool

    def __str__(self) -> str:
        return f"- {self.claim}: {'met' if self.met else 'MISSED'}"


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    rule = ["---"] + ["---:"] * (len(header) - 1)
    for cells in (header, rule, *rows):
        print("|", " | ".join(map(str, cells)), "|")


def print_verdicts(verdicts: Sequence[Verdict]) -> bool:
    """Returns whether all were met."""
    print("", *verdicts, "", sep="\n", flush=True)
    return all(verdict.met for verdict in verdicts)
