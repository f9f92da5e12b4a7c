"""The `clotho` binary, run as a user would, in a home of its own."""

import json
import os
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import BUILD, Json
from servers import announcing, started


def write_tiny_model(folder: Path) -> Path:
    """The Rust tests' own, whose words are `say`, `yes`, `no`, `red`, `one` and a few more."""
    subprocess.run([BUILD / "examples/tiny", folder], check=True)
    return folder


@dataclass(frozen=True)
class Clotho:
    home: Path

    @property
    def environment(self) -> dict[str, str]:
        # Clotho also takes keys from Hermes's home, and the developer's own are not for the checks.
        return os.environ | {"CLOTHO_HOME": str(self.home), "HERMES_HOME": str(self.home / "no-hermes")}

    def start(self, *arguments: str | Path, quiet: bool = False) -> subprocess.Popen[bytes]:
        command, stderr = [BUILD / "clotho", *arguments, "--json"], subprocess.DEVNULL if quiet else None
        return subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, stderr=stderr)

    def run(self, *arguments: str | Path) -> Any:
        """What a command prints with `--json`. It must succeed."""
        with self.start(*arguments) as process:
            output, _ = process.communicate()
        assert process.returncode == 0
        return json.loads(output)

    def trajectories(self) -> list[Json]:
        """All of them, whole, the latest first."""
        return [self.run("show", summary["id"]) for summary in self.run("list")]

    def count(self) -> int:
        """Of trajectories, without holding a list of them."""
        with self.serve() as served:
            return int(served.get("/ui/api/facets")["total"])

    @contextmanager
    def serve(self, *arguments: str | Path) -> Iterator["Served"]:
        command = [BUILD / "clotho", "serve", "--port", "0", *arguments]
        with started(command, announcing("Listening on"), self.environment) as (url, pid):
            yield Served(self, url, pid)


@dataclass(frozen=True)
class Served:
    """A running `clotho serve`."""

    clotho: Clotho
    url: str
    """Without a closing slash."""
    pid: int | None = None

    def get(self, path: str) -> Any:
        with urllib.request.urlopen(self.url + path) as response:
            return json.load(response)

    def post(self, path: str, body: Json) -> Any:
        with self.send(path, body, {}) as response:
            return json.load(response)

    def chat(self, messages: list[Json], model: str = "scripted", tags: str = "", **fields: Any) -> str:
        """Has one exchange recorded, and returns the id of its turn."""
        body = {"model": model, "messages": messages, **fields}
        with self.send("/v1/chat/completions", body, {"x-clotho-tag": tags} if tags else {}) as response:
            response.read()
            return str(response.headers["x-clotho-turn"])

    def send(self, path: str, body: Json, headers: dict[str, str]) -> Any:
        headers = {"content-type": "application/json"} | headers
        return urllib.request.urlopen(
            urllib.request.Request(self.url + path, json.dumps(body).encode(), headers)
        )
