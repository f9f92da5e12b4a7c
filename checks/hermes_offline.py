"""Runs `hermes` with no way to look up a host name. Its checks for updates and prices have no setting."""

import socket
import sys
from importlib import import_module


def refuse_other_hosts(event: str, arguments: tuple[object, ...]) -> None:
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", "localhost"):
        raise socket.gaierror(socket.EAI_NONAME, f"the checks do not reach {arguments[0]}")


sys.addaudithook(refuse_other_hosts)
sys.exit(import_module("hermes_cli.main").main())
