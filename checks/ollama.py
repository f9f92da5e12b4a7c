"""A real Ollama, on a free port, with a home of its own and no cloud."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import Json
from servers import listening, post


@dataclass(frozen=True)
class Ollama:
    url: str
    home: Path

    def create(self, name: str, folder: Path) -> None:
        """From the folder's Modelfile, as the model card says to."""
        done = subprocess.run(
            ["ollama", "create", name], cwd=folder, env=environment(self.home, self.url), capture_output=True
        )
        assert done.returncode == 0, done.stderr

    def chat(self, name: str, messages: list[Json], tokens: int, **fields: Any) -> Any:
        options = {"temperature": 0, "num_predict": tokens, "num_ctx": 512, "num_thread": 1}
        body = {"model": name, "messages": messages, "stream": False, "options": options, **fields}
        return post(self.url + "/api/chat", body)


@contextmanager
def running_ollama(home: Path) -> Iterator[Ollama]:
    def ready(said: str) -> str | None:
        return f"http://{found[1]}" if (found := re.search(r"Listening on (\S+) ", said)) else None

    with listening(["ollama", "serve"], ready, environment(home, "127.0.0.1:0")) as url:
        yield Ollama(url, home)


def environment(home: Path, host: str) -> dict[str, str]:
    """None of the developer's own settings for Ollama."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
