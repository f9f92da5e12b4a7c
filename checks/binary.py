"""The `clotho` binary, run as a user would, in a home of its own."""

import json
import os
import re
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from common import BUILD, Json

STARTUP_S = 300  # Time enough to load a model on a busy machine.


@dataclass(frozen=True)
class Clotho:
    home: Path

    @property
    def environment(self) -> dict[str, str]:
        # Clotho also takes keys from Hermes's home, and the developer's own are not for the checks.
        return os.environ | {"CLOTHO_HOME": str(self.home), "HERMES_HOME": str(self.home / "no-hermes")}

    def start(self, *arguments: str | Path) -> subprocess.Popen[bytes]:
        command = [BUILD / "clotho", *arguments, "--json"]
        return subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE)

    def run(self, *arguments: str | Path) -> Any:
        """What a command prints with `--json`. It must succeed."""
        with self.start(*arguments) as process:
            output, _ = process.communicate()
        assert process.returncode == 0
        return json.loads(output)

    def trajectories(self) -> list[Json]:
        """All of them, whole, the latest first."""
        return [self.run("show", summary["id"]) for summary in self.run("list")["trajectories"]]

    @contextmanager
    def serve(self, *arguments: str | Path) -> Iterator["Served"]:
        command = [BUILD / "clotho", "serve", "--port", "0", *arguments]
        with listening(command, r"Listening on (http://\S+?)/?\s", self.environment) as url:
            yield Served(self, url)


@dataclass(frozen=True)
class Served:
    """A running `clotho serve`."""

    clotho: Clotho
    url: str
    """Without a closing slash."""

    def get(self, path: str) -> Any:
        with urllib.request.urlopen(self.url + path) as response:
            return json.load(response)

    def chat(self, messages: list[Json], model: str = "scripted", tags: str = "", **fields: Any) -> str:
        """Has one exchange recorded, and returns the id of its turn."""
        body = json.dumps({"model": model, "messages": messages, **fields}).encode()
        headers = {"content-type": "application/json"} | ({"x-clotho-tag": tags} if tags else {})
        request = urllib.request.Request(f"{self.url}/v1/chat/completions", body, headers)
        with urllib.request.urlopen(request) as response:
            response.read()
            return response.headers["x-clotho-turn"]


@contextmanager
def listening(command: list[str | Path], ready: str, environment: dict[str, str]) -> Iterator[str]:
    """Runs a server, and yields the first group of `ready` once its output matches."""
    with (
        NamedTemporaryFile() as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
    ):
        said = partial(Path(log.name).read_text, errors="replace")
        try:
            deadline = time.monotonic() + STARTUP_S
            while not (found := re.search(ready, said())):
                assert process.poll() is None and time.monotonic() < deadline, f"did not start:\n{said()}"
                time.sleep(0.02)
            yield found[1]
            assert process.poll() is None, f"died:\n{said()}"
        finally:
            process.kill()
