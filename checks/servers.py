"""Other processes, kept running for as long as a `with` block."""

import json
import os
import re
import signal
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from common import Json

STARTUP_S = 300  # Time enough to load a model on a busy machine.

Ready = Callable[[str], str | None]
"""Given what a server has printed so far: its URL, if it is ready."""


@contextmanager
def listening(command: list[str | Path], ready: Ready, environment: Mapping[str, str]) -> Iterator[str]:
    """Runs a server, and yields its URL."""
    with started(command, ready, environment) as (url, _):
        yield url


@contextmanager
def started(
    command: list[str | Path], ready: Ready, environment: Mapping[str, str]
) -> Iterator[tuple[str, int]]:
    """The same, with the id of its process."""
    with (
        NamedTemporaryFile() as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log, process_group=0) as process,
    ):
        said = partial(Path(log.name).read_text, errors="replace")
        try:
            deadline = time.monotonic() + STARTUP_S
            while not (url := ready(said())):
                assert process.poll() is None and time.monotonic() < deadline, (
                    f"{command} did not start:\n{said()}"
                )
                time.sleep(0.05)
            yield url, process.pid
            assert process.poll() is None, f"{command} died:\n{said()}"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # Its workers too.


def announcing(words: str) -> Ready:
    """For a server that prints these words and then its URL."""
    return lambda said: found[1] if (found := re.search(rf"{words} (http://\S+?)/?\s", said)) else None


def post(url: str, body: Json) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)
