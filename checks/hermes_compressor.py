"""Hermes's own compressor, with a local tokenizer, a summariser on loopback, and nothing else in reach."""

import json
import os
import runpy
import socket
import sys
import sysconfig
from pathlib import Path
from urllib.parse import urlsplit

from common import ROOT, Json

PYTHON = Path(os.environ.get("CLOTHO_HERMES_VENV", ROOT / ".venv-hermes")) / "bin/python"


def write_config(folder: Path, tokenizer: Path, base_url: str, tokens: int, summary_tokens: int) -> Path:
    """Both compressors read it."""
    config: Json = {
        "tokenizer": {"name": str(tokenizer), "trust_remote_code": False},
        "compression": {"target_max_tokens": tokens, "summary_target_tokens": summary_tokens},
        "summarization": {"model": "scripted", "base_url": base_url, "api_key_env": "SCRIPTED_KEY"},
    }
    file = folder / "compression.yaml"
    file.write_text(json.dumps(config))
    return file


def command(config: Path, rows: Path, output: Path) -> list[str]:
    home = config.parent / "hermes"
    variables = {
        "HOME": home,
        "HERMES_HOME": home,
        "LANG": "C.UTF-8",
        "HF_HUB_OFFLINE": 1,
        "SCRIPTED_KEY": "x",
    }
    start = [
        "env",
        "-i",
        *(f"{name}={value}" for name, value in variables.items()),
        PYTHON.absolute(),
        __file__,
    ]
    return [
        *map(str, [*start, sysconfig.get_path("purelib"), config]),
        f"--input={rows}",
        f"--output={output}",
    ]


def main(packages: str, config: str, *flags: str) -> None:
    endpoint = urlsplit(json.loads(Path(config).read_text())["summarization"]["base_url"])

    def refuse_the_rest(event: str, arguments: tuple[object, ...]) -> None:
        if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
            raise socket.gaierror(socket.EAI_NONAME, f"the checks do not reach {arguments[0]}")
        if event == "socket.connect" and arguments[1] != ("127.0.0.1", endpoint.port):
            raise ConnectionRefusedError(f"the checks do not reach {arguments[1]}")

    sys.addaudithook(refuse_the_rest)
    # Hermes does not install transformers, so it borrows ours. A tokenizer needs no torch, which would
    # only add to its time and memory.
    sys.path.append(packages)
    sys.modules["torch"] = None  # type: ignore[assignment]
    sys.argv[1:] = [f"--config={config}", *flags]
    sys.stdout = sys.stderr
    runpy.run_module("trajectory_compressor", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
