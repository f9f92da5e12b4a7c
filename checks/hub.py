"""The part of the hub that takes a push."""

import base64
import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from common import Json


class Hub(ThreadingHTTPServer):
    """A hub on loopback that notes what it is sent. Files over `part` bytes go to storage in parts."""

    def __init__(self, part: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.part = f"http://127.0.0.1:{self.server_port}", part
        self.exists = False
        self.writes: list[tuple[str, str, str, Any]] = []
        self.stored: dict[str, bytes] = {}
        self.files: dict[str, bytes] = {}

    def answer(self, path: str, body: Any) -> Json | None:
        match path.split("/")[1:]:
            case ["api", "datasets", _, _]:
                return {"private": True} if self.exists else None
            case ["api", "repos", "create"]:
                self.exists = True
                return {"url": f"{self.url}/datasets/{body['organization']}/{body['name']}"}
            case [*_, "preupload", "main"]:
                modes = {
                    it["path"]: "regular" if it["path"] == "README.md" else "lfs" for it in body["files"]
                }
                return {
                    "files": [{"path": k, "uploadMode": v, "shouldIgnore": False} for k, v in modes.items()]
                }
            case [*_, "objects", "batch"]:
                (file,) = body["objects"]
                upload: Json = {"href": f"{self.url}/storage/0"}
                if file["size"] > self.part:
                    numbers = range(1, -(-file["size"] // self.part) + 1)
                    links = {f"{number:05}": f"{self.url}/storage/{number}" for number in numbers}
                    upload = {
                        "href": f"{self.url}/complete",
                        "header": links | {"chunk_size": str(self.part)},
                    }
                return {
                    "objects": [
                        file | {"actions": {"upload": upload, "verify": {"href": f"{self.url}/verify"}}}
                    ]
                }
            case ["storage", number]:
                self.stored[number] = body
            case [*_, "commit", "main"]:
                large = b"".join(self.stored.values())
                for file in (line["value"] for line in body[1:]):
                    assert file.get("oid") in (None, hashlib.sha256(large).hexdigest())
                    self.files[file["path"]] = large if "oid" in file else base64.b64decode(file["content"])
                return {"commitOid": "0" * 40, "commitUrl": f"{self.url}/datasets/me/rows/commit/{'0' * 40}"}
        return {}


class Handler(BaseHTTPRequestHandler):
    server: Hub

    def handle_any(self) -> None:
        body: Any = self.rfile.read(int(self.headers.get("content-length", 0)))
        media = self.headers.get("content-type", "")
        if "json" in media:
            body = [json.loads(line) for line in body.splitlines()] if "ndjson" in media else json.loads(body)
        if self.command != "GET" and self.path != "/api/validate-yaml":
            self.server.writes.append((self.command, self.path, media, body))
        answer = self.server.answer(self.path.partition("?")[0], body)
        text = json.dumps(answer).encode()
        self.send_response(404 if answer is None else 200)
        self.send_header("etag", f'"{self.path}"')
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST = do_PUT = handle_any

    def log_message(self, format: str, *arguments: object) -> None:
        pass
