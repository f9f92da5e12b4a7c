"""The child process. One thread reads the binary's calls and answers, and never runs the user's code.

That runs on the main thread's event loop, but for rewards: each has a thread and a loop of its own,
because `ctx` blocks.
"""

import asyncio
import ctypes
import faulthandler
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import Any

import clotho_imports
from clotho._bridge import CURRENT, UNDER_WAY, Bridge, Call, Json
from clotho._session import Refusal, Session
from clotho._stacks import describe, whereabouts


class Abandoned(BaseException):
    """Raised inside a call that has run out of time. `except Exception` does not catch it."""


class Worker:
    def __init__(self, bridge: Bridge) -> None:
        self.bridge, self.session, self.home = bridge, Session(), asyncio.new_event_loop()
        self.running: dict[int, tuple[int, asyncio.Task[Any]]] = {}

    def listen(self) -> None:
        """A binary that is killed may leave the line closed, reset or cut short. Nothing of ours may stay."""
        try:
            for message in self.bridge:
                self.take(message)
        finally:
            os.killpg(0, signal.SIGKILL)

    def take(self, message: Json) -> None:
        number = message["call"]
        if "ticket" in message:
            if call := UNDER_WAY.get(number):
                call.settle(message)
        elif message["method"] == "abandon":
            self.bridge.send(call=number, value=self.abandon(**message["arguments"]))
        else:
            call = UNDER_WAY[number] = Call(self.bridge, number)
            work = self.answer(call, message["method"], message["arguments"])
            if message["method"] == "reward" and not self.session.one_loop:
                threading.Thread(target=asyncio.run, args=(work,), daemon=True).start()
            else:
                asyncio.run_coroutine_threadsafe(work, self.home)

    async def answer(self, call: Call, method: str, arguments: Json) -> None:
        CURRENT.set(call)
        if task := asyncio.current_task():
            self.running[call.number] = threading.get_ident(), task
        try:
            self.bridge.send(call=call.number, value=await getattr(self.session, method)(**arguments))
        except Refusal as refusal:
            self.bridge.send(call=call.number, error=str(refusal))
        except BaseException as error:  # noqa: BLE001 - `sys.exit` in one reward must not end the others
            self.bridge.send(call=call.number, error=describe(error))
        finally:
            del self.running[call.number], UNDER_WAY[call.number]

    def abandon(self, number: int) -> str:
        """Says where a call is stuck, and stops it. A blocking call stops only when that returns."""
        call, running = UNDER_WAY.get(number), self.running.get(number)
        if not call or not running:
            return "  (waiting behind another call)"
        thread, task = running
        stack = whereabouts(thread, task)
        if getattr(task.get_coro(), "cr_running", False):
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(Abandoned))
        with suppress(RuntimeError):
            task.get_loop().call_soon_threadsafe(task.cancel)
        for ticket in list(call.pending):
            call.settle({"ticket": ticket, "error": "out of time"})
        return stack


def main() -> None:
    # The binary's socket arrives as stdin, where `input` or a subprocess would read from it.
    line = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # For a crash, and for code that holds the interpreter's lock, when no Python can run.
    stacks = os.open(sys.argv[2], os.O_WRONLY | os.O_APPEND)
    faulthandler.enable(stacks)
    faulthandler.register(signal.SIGUSR1, stacks)
    sys.dont_write_bytecode = True
    clotho_imports.install()
    worker = Worker(Bridge(line))
    asyncio.set_event_loop(worker.home)
    threading.Thread(target=worker.listen, daemon=True).start()
    worker.home.run_forever()
