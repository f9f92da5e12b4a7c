"""Both ways to install, each followed by the quickstart in an empty folder. Cargo takes the last commit."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from binary import Clotho
from common import ROOT
from quickstart import TRAIN

pytestmark = pytest.mark.long


def run(*command: str | Path, folder: Path) -> str:
    # Processor flags would hide that none are needed.
    environment = {k: v for k, v in Clotho(folder.parent / "home").environment.items() if k != "RUSTFLAGS"}
    environment["CARGO_TARGET_DIR"] = os.environ.get("CARGO_TARGET_DIR", str(ROOT / "target"))
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


@pytest.fixture
def empty(tmp_path: Path) -> Path:
    (tmp_path / "empty").mkdir()
    return tmp_path / "empty"


def assert_learns(binary: Path, empty: Path) -> None:
    result = json.loads(run(binary, *TRAIN, "--json", folder=empty))
    before, after = (result[when]["success"] for when in ("before", "after"))
    print(f"\n{before:.1%} to {after:.1%} in {result['steps']} steps", end="")
    assert before < 0.1 and after >= 0.85
    assert not any(empty.iterdir())


def test_cargo_installs_from_git(tmp_path: Path, empty: Path) -> None:
    run("cargo", "install", "--locked", "--git", ROOT.as_uri(), "clotho", "--root", tmp_path, folder=empty)
    assert_learns(tmp_path / "bin/clotho", empty)


def test_the_wheel_has_the_binary_and_the_package(tmp_path: Path, empty: Path) -> None:
    subprocess.run(["maturin", "build", "--release", "--out", tmp_path], cwd=ROOT, check=True)
    (wheel,), scripts = tmp_path.glob("clotho_rl-*.whl"), tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", scripts.parent, folder=empty)
    run(scripts / "pip", "install", "--no-index", wheel, folder=empty)
    assert_learns(scripts / "clotho", empty)

    run(scripts / "clotho", "env", "new", "mine.py", folder=empty)
    flags = ["--items", "1", "--group-size", "2", "--max-tokens", "4", "--json"]
    assert json.loads(run(scripts / "python", "mine.py", "check", *flags, folder=empty))
