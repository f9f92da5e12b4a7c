"""atroposlib 0.4.0 in an environment of its own, and trajectory APIs on free ports."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from binary import Clotho
from common import BUILD, ROOT
from servers import announcing, listening


@cache
def programs() -> Path:
    """The folder with its `python` and `run-api`, which are installed if need be."""
    folder = ROOT / os.environ.get("CLOTHO_ATROPOS_VENV", ".venv-atropos") / "bin"
    if not (folder / "run-api").exists():
        subprocess.run(["bash", "-ec", "source checks/setup.sh; use_atropos"], cwd=ROOT, check=True)
    return folder


@dataclass(frozen=True)
class Api:
    url: str

    def connect(self) -> HTTPConnection:
        return HTTPConnection(self.url.removeprefix("http://"), timeout=300)

    def ask(self, route: str, body: Any = None, **headers: str) -> tuple[int, Any]:
        """`route` is a method and a path. A body of bytes is sent as it is."""
        method, path = route.split()
        sent = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection = self.connect()
        try:
            connection.request(method, path, sent, {"content-type": "application/json"} | named)
            reply = connection.getresponse()
            is_json, text = "json" in reply.getheader("content-type", ""), reply.read().decode()
            return reply.status, json.loads(text) if is_json else text
        finally:
            connection.close()

    def ok(self, route: str, body: Any = None) -> Any:
        status, reply = self.ask(route, body)
        assert status == 200, reply
        return reply

    def start(self, batch_size: int, **more: Any) -> None:
        """As a trainer does, so that environments may join."""
        self.ok("POST /register", trainer(batch_size) | more)
        self.ok("GET /batch")


def trainer(batch_size: int) -> dict[str, Any]:
    names = {"wandb_group": "group", "wandb_project": "project", "checkpoint_dir": "checkpoints"}
    steps = {"save_checkpoint_interval": 5, "starting_step": 0, "num_steps": 1000}
    return names | steps | {"batch_size": batch_size, "max_token_len": 4096}


@contextmanager
def run_api() -> Iterator[Api]:
    command: list[str | Path] = [programs() / "run-api", "--host", "127.0.0.1", "--port", "0"]
    with listening(command, announcing("Uvicorn running on"), os.environ) as url:
        yield Api(url)


@contextmanager
def clotho_api(clotho: Clotho, *flags: str) -> Iterator[Api]:
    command: list[str | Path] = [BUILD / "clotho", "api", "--port", "0", *flags]
    with listening(command, announcing("Listening on"), clotho.environment) as url:
        yield Api(url)
