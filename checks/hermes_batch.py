"""Hermes's own batch runner, aimed at a loopback endpoint and at nothing else."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from common import ROOT

PYTHON = Path(os.environ.get("CLOTHO_HERMES_VENV", ROOT / ".venv-hermes")) / "bin/python"


def configure(home: Path, base_url: str) -> None:
    config = {
        "model": {
            "provider": "custom",
            "default": "scripted",
            "base_url": base_url,
            "context_length": 65536,
        },
        # These download things.
        "security": {"tirith_enabled": False, "allow_lazy_installs": False},
        "model_catalog": {"enabled": False},
    }
    (home / "config.yaml").write_text(json.dumps(config))


@dataclass(frozen=True)
class HermesBatch:
    command: list[str]
    """To be followed by the runner's other flags."""
    environment: dict[str, str]

    @classmethod
    def set_up(cls, home: Path, base_url: str) -> "HermesBatch":
        home.mkdir()
        configure(home, base_url)
        runner = [PYTHON.absolute(), ROOT / "checks/hermes_offline.py", "--batch-runner", base_url]
        model = ["--model=scripted", "--api_key=no-key-required"]
        environment = {"PATH": os.defpath, "HOME": str(home), "HERMES_HOME": str(home), "LANG": "C.UTF-8"}
        return cls([*map(str, runner), *model], environment)
