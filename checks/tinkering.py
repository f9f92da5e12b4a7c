"""Other people's Tinker clients and servers, each in an environment of its own, installed on first use."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from json import dumps
from pathlib import Path

from common import ROOT
from servers import announcing, listening

VENVS = Path(os.environ.get("CLOTHO_TINKER_VENVS", ROOT / ".venv-tinker"))


def sdk(version: str) -> Path:
    """An interpreter that has this release of the Tinker SDK."""
    venv = VENVS / f"sdk-{version}"
    set_up('make_venv "$1" "tinker==$2"', venv, version)
    return venv / "bin/python"


@contextmanager
def skyrl(model: str, folder: Path) -> Iterator[str]:
    """SkyRL's JAX back end on the CPU. It needs Python 3.12, and starts only under `uv run`.

    This flax cannot be imported under jax 0.12, which pip would choose.
    """
    python, venv = VENVS / "python3.12", VENVS / "skyrl"
    set_up(
        '[[ -d $1 ]] || micromamba create -yq --prefix "$1" --override-channels -c conda-forge python=3.12\n'
        'PATH=$1/bin:$PATH make_venv "$2" uv "skyrl[tinker,jax]==0.4.0" jax==0.11.2 flax==0.12.12',
        python,
        venv,
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Batches of one size, since each new shape is compiled.
    sizes = {"max_lora_rank": 8, "train_micro_batch_size": 4, "sample_max_num_sequences": 16}
    command: list[str | Path] = [
        *(venv / "bin/uv", "run", "--no-project", "-m", "skyrl.tinker.api", "--base-model", model),
        *("--backend", "jax", "--backend-config", dumps(sizes | {"max_lora_adapters": 3})),
        *("--host", "127.0.0.1", "--port", str(port), "--database-url", f"sqlite:///{folder}/skyrl.db"),
        *("--checkpoints-base", folder / "checkpoints"),
    ]
    active = {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{os.environ['PATH']}", "JAX_PLATFORMS": "cpu"}
    unwrapped = {"COLUMNS": "200"}
    with listening(command, announcing("Uvicorn running on"), os.environ | active | unwrapped) as url:
        yield url


def set_up(script: str, *arguments: str | Path) -> None:
    subprocess.run(
        ["bash", "-ec", f"source checks/setup.sh\n{script}", "-", *arguments], cwd=ROOT, check=True
    )
