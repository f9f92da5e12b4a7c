"""Runs `hermes` with no way to look up a host name. Its checks for updates and prices have no setting.

With `--batch-runner URL` first, it runs that instead, and lets it connect to that endpoint alone.
"""

import multiprocessing
import runpy
import socket
import sys
from importlib import import_module
from urllib.parse import urlsplit


def refuse_other_hosts(event: str, arguments: tuple[object, ...]) -> None:
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", "localhost"):
        raise socket.gaierror(socket.EAI_NONAME, f"the checks do not reach {arguments[0]}")


def run_batch(base_url: str, flags: list[str]) -> None:
    def refuse_other_addresses(event: str, arguments: tuple[object, ...]) -> None:
        if event == "socket.connect" and arguments[1] != ("127.0.0.1", urlsplit(base_url).port):
            raise ConnectionRefusedError(f"the checks do not reach {arguments[1]}")

    sys.addaudithook(refuse_other_addresses)
    multiprocessing.set_start_method("fork")  # So that its workers keep the hooks.
    sys.argv[1:] = [f"--base_url={base_url}", *flags]
    runpy.run_module("batch_runner", run_name="__main__", alter_sys=True)


sys.addaudithook(refuse_other_hosts)
if sys.argv[1:2] == ["--batch-runner"]:
    run_batch(sys.argv[2], sys.argv[3:])
else:
    sys.exit(import_module("hermes_cli.main").main())
