"""Tracebacks that show the user's code, and not ours or the event loop's."""

import asyncio
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

LIBRARY = Path(threading.__file__).parent
MACHINERY = (
    *(f"{folder}/" for folder in (Path(__file__).parents[1], LIBRARY / "asyncio", LIBRARY / "concurrent")),
    *(str(LIBRARY / file) for file in ("selectors.py", "threading.py")),
    "<frozen importlib",
    "<string>",
)


def users(frames: Iterable[traceback.FrameSummary]) -> traceback.StackSummary:
    return traceback.StackSummary.from_list([it for it in frames if not it.filename.startswith(MACHINERY)])


def describe(error: BaseException) -> str:
    whole = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = whole
    while link:
        link.stack, link = users(link.stack), link.__cause__ or link.__context__
    return "".join(whole.format()).rstrip()


def whereabouts(thread: int, task: asyncio.Task[Any]) -> str:
    """What the thread is running or, if its loop is idle, what the task awaits."""
    frame = sys._current_frames().get(thread)
    running = users(traceback.extract_stack(frame)) if frame else None
    stack = running or users(traceback.StackSummary.extract(awaiting(task.get_coro())))
    return "".join(stack.format()).rstrip()


def awaiting(coroutine: Any) -> Iterator[tuple[FrameType, int]]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame, frame.f_lineno
        coroutine = coroutine.cr_await
