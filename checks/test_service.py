"""The files in docs/serving.md. No service manager runs here, so their commands are run directly."""

import configparser
import os
import plistlib
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from binary import Clotho, Served
from common import BUILD, ROOT
from scripted import Scripted
from servers import announcing, listening

BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL))


@pytest.fixture
def home(tmp_path: Path, upstream: Scripted) -> Path:
    """A user's, with Clotho installed and set up as the page says, but on any free port."""
    for folder in (".cargo/bin", ".clotho", "Library/Logs"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / ".cargo/bin/clotho").symlink_to(BUILD / "clotho")
    settings = re.sub(r"http://\S+", upstream.url, BLOCKS["yaml"])
    (tmp_path / ".clotho/config.yaml").write_text(settings + "  port: 0\n")
    return tmp_path


def assert_records(command: list[str], home: Path, log: Path | None = None) -> None:
    def ready(said: str) -> str | None:
        return announcing("Listening on")(log.read_text() if log and log.exists() else said)

    clotho = Clotho(home / ".clotho")
    with listening(command, ready, {"HOME": str(home)}) as url:
        turn = Served(clotho, url).chat([{"role": "user", "content": "Are you there?"}])
        assert Served(clotho, url).get("/health")["status"] == "ok"
    assert [t["id"] for t in clotho.run("show", turn)["turns"]] == [turn]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(home: Path) -> None:
    unit = home / "clotho.service"
    unit.write_text(BLOCKS["ini"])
    environment = {"PATH": os.environ["PATH"], "HOME": home, "XDG_RUNTIME_DIR": home}
    command = ["systemd-analyze", "--user", "verify", unit]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    # An unknown key is only a warning, which names the file.
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr


def test_the_units_command_records(home: Path) -> None:
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(BLOCKS["ini"])
    assert_records(
        [word.replace("%h", str(home)) for word in shlex.split(unit["Service"]["ExecStart"])], home
    )


def test_the_agents_command_records(home: Path) -> None:
    agent = plistlib.loads(BLOCKS["xml"].encode())
    assert_records(agent["ProgramArguments"], home, home / "Library/Logs/clotho.log")
