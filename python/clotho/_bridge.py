"""The line to the binary: one JSON object to a line, both ways, on a socket that nothing else uses.

The binary makes a `Call`, such as one reward. While that runs it may ask things of the binary in turn.
"""

import asyncio
import dataclasses
import itertools
import json
import math
import numbers
import re
import socket
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from enum import Enum
from typing import Any

Json = dict[str, Any]

# The binary reads no deeper, and a cycle has to end somewhere.
DEEPEST = 40


class ServiceError(RuntimeError):
    """The model, the judge, the sandbox or a service failed. It is no fault of the rollout's."""


class Bridge:
    def __init__(self, line: socket.socket) -> None:
        self.line = line
        self.writing = threading.Lock()

    def __iter__(self) -> Iterator[Json]:
        return map(json.loads, self.line.makefile("rb"))

    def send(self, **message: Any) -> None:
        text = json.dumps(plain(message), ensure_ascii=False) + "\n"
        with self.writing:
            self.line.sendall(text.encode(errors="replace"))


class Call:
    def __init__(self, bridge: Bridge, number: int) -> None:
        self.bridge, self.number = bridge, number
        self.pending: dict[int, Future[Any]] = {}
        self.tickets = itertools.count()
        self.logged: Json = {}
        """What `wandb_log` or `evaluate_log` has been given."""

    def ask(self, what: str, **arguments: Any) -> Any:
        return self.begin(what, arguments).result()

    async def wait(self, what: str, **arguments: Any) -> Any:
        return await asyncio.wrap_future(self.begin(what, arguments))

    def begin(self, what: str, arguments: Json) -> Future[Any]:
        ticket, future = next(self.tickets), Future[Any]()
        future.set_running_or_notify_cancel()
        self.pending[ticket] = future
        self.bridge.send(call=self.number, ticket=ticket, ask={"what": what, **arguments})
        return future

    def settle(self, answer: Json) -> None:
        if future := self.pending.pop(answer["ticket"], None):
            if "error" in answer:
                future.set_exception(ServiceError(answer["error"]))
            else:
                future.set_result(answer["value"])


CURRENT: ContextVar[Call] = ContextVar("call")
UNDER_WAY: dict[int, Call] = {}


def current() -> Call:
    """A thread that the user's code started has no context, but there may be only one call to belong to."""
    if call := CURRENT.get(None):
        return call
    if len(calls := list(UNDER_WAY.values())) == 1:
        return calls[0]
    raise RuntimeError(
        "this works only inside a method that Clotho has called; from another thread, use asyncio.to_thread"
    )


def plain(value: Any, depth: int = 0) -> Any:
    """Any value as JSON would hold it, and the same in every run: no addresses, and sets in order."""
    if value is None or type(value) in (str, bool):
        return value
    if depth > DEEPEST:
        return "..."
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): plain(part, depth + 1) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part, depth + 1) for part in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(part, depth + 1) for part in value), key=str)
    if hasattr(value, "tolist"):
        return plain(value.tolist(), depth + 1)
    if dataclasses.is_dataclass(value):
        return plain({it.name: getattr(value, it.name) for it in dataclasses.fields(value)}, depth)
    if not any("__repr__" in vars(kind) for kind in type(value).__mro__[:-1]) and hasattr(value, "__dict__"):
        return {name: plain(part, max(depth + 1, DEEPEST - 2)) for name, part in vars(value).items()}
    return re.sub(r" at 0x[0-9a-f]+", "", str(value))
