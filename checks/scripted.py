"""An upstream that says what it is told to, in OpenAI's chat dialect."""

import json
import sys
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from typing import Any, TypeVar

from common import Json

Server = TypeVar("Server", bound=HTTPServer)

USAGE = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18}


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json
    id: str = field(default_factory=lambda: f"call_{uuid.uuid4().hex[:12]}")


@dataclass(frozen=True)
class Reply:
    content: str = ""
    reasoning: str | None = None
    calls: tuple[Call, ...] = ()
    finish: str | None = None
    """In place of the natural finish reason."""

    @property
    def finish_reason(self) -> str:
        return self.finish or ("tool_calls" if self.calls else "stop")

    def message(self) -> Json:
        """As a client would send it back."""
        message: Json = {"role": "assistant", "content": self.content}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.calls:
            message["tool_calls"] = [
                {
                    "id": c.id,
                    "type": "function",
                    "function": {"name": c.name, "arguments": json.dumps(c.arguments)},
                }
                for c in self.calls
            ]
        return message

    def deltas(self) -> Iterator[Json]:
        yield {"role": "assistant"}
        yield from ({"reasoning_content": piece} for piece in pieces(self.reasoning or ""))
        yield from ({"content": piece} for piece in pieces(self.content))
        for index, call in enumerate(self.calls):
            named = {"name": call.name, "arguments": ""}
            opening: Json = {"id": call.id, "type": "function", "function": named}
            rest: list[Json] = [{"function": {"arguments": it}} for it in pieces(json.dumps(call.arguments))]
            yield from ({"tool_calls": [{"index": index, **part}]} for part in (opening, *rest))


def pieces(text: str) -> list[str]:
    return [text[start : start + 7] for start in range(0, len(text), 7)]


class Scripted(ThreadingHTTPServer):
    """Answers with the replies given to `say`, in order, and then with whatever `otherwise` returns."""

    request_queue_size = 512

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests: list[Json] = []
        self.script: deque[Reply] = deque()
        self.otherwise: Callable[[Json], Reply] = lambda request: Reply("The script has run out.")

    def say(self, *replies: str | Reply) -> None:
        self.script.extend(Reply(reply) if isinstance(reply, str) else reply for reply in replies)

    def answer(self, request: Json) -> Reply:
        self.requests.append(request)
        return self.script.popleft() if self.script else self.otherwise(request)

    def handle_error(self, *arguments: Any) -> None:
        """A client may hang up, or be killed."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(*arguments)


@contextmanager
def running(server: Server) -> Iterator[Server]:
    with server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Handler(BaseHTTPRequestHandler):
    server: Scripted

    def do_GET(self) -> None:
        if self.path != "/v1/models":
            return self.send_error(404)
        self.send(
            "application/json",
            json.dumps({"object": "list", "data": [{"id": "scripted", "object": "model"}]}),
        )

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path != "/v1/chat/completions":
            return self.send_error(404)
        request = json.loads(body)
        reply = self.server.answer(request)
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 0, "model": request["model"]}
        end = {"index": 0, "finish_reason": reply.finish_reason}
        if not request.get("stream"):
            whole = {
                "object": "chat.completion",
                "choices": [end | {"message": reply.message()}],
                "usage": USAGE,
            }
            return self.send("application/json", json.dumps(head | whole))
        chunks: list[Json] = [{"choices": [{"index": 0, "delta": delta}]} for delta in reply.deltas()]
        chunks += [{"choices": [end | {"delta": {}}]}, {"choices": [], "usage": USAGE}]
        events = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
        self.send("text/event-stream", "".join(f"data: {event}\n\n" for event in (*events, "[DONE]")))

    def send(self, content_type: str, text: str) -> None:
        body = text.encode()
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        pass
