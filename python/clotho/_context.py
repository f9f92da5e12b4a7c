import json
import shlex
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from clotho._bridge import Json, current


class ToolContext:
    """The sandbox of one rollout, as the model left it. Its methods block, and need no `await`.

    What a tool reports, such as a missing file, is in the result. `ServiceError` is raised if the
    sandbox or a service fails.
    """

    def __init__(self, task_id: str) -> None:
        self.task_id = task_id
        self._call = current()

    def terminal(self, command: str, timeout: float = 180) -> Json:
        """`output`, `exit_code`, and `error`, which is None unless the command ran into a limit."""
        return dict(self._ask("run", command=command, timeout=timeout))

    def lay_checks(self, files: Mapping[str, str]) -> None:
        """Ends the model's processes, and writes these files over whatever it put in their places."""
        self._ask("lay_checks", files=list(files.items()))

    def read_text(self, path: str) -> str | None:
        """The whole file as it is, or None if it cannot be read."""
        data = self._read(path)
        return None if data is None else data.decode(errors="replace")

    def read_file(self, path: str) -> Json:
        """As the model's tool gives it: the lines of `content` are numbered."""
        return self._tool("read_file", path=path)

    def write_file(self, path: str, content: str) -> Json:
        return self._tool("write_file", path=path, content=content)

    def search(self, query: str, path: str = ".") -> Json:
        return self._tool("search_files", pattern=query, path=path)

    def web_search(self, query: str) -> Json:
        return self._tool("web_search", query=query)

    def web_extract(self, urls: list[str]) -> Json:
        return self._tool("web_extract", urls=urls)

    def browser_navigate(self, url: str) -> Json:
        return self._tool("browser_navigate", url=url)

    def browser_snapshot(self) -> Json:
        return self._tool("browser_snapshot")

    def call_tool(self, name: str, arguments: Json) -> str:
        """The terminal and file tools, or any that the model has. The result is the tool's own text."""
        return str(self._ask("tool", name=name, arguments=arguments))

    def upload_file(self, local_path: str | Path, remote_path: str) -> Json:
        data = Path(local_path).read_bytes()
        error = self._ask("write", path=remote_path, latin1=data.decode("latin-1"))
        return {"exit_code": 1, "output": error} if error else {"exit_code": 0, "output": ""}

    def upload_dir(self, local_dir: str | Path, remote_dir: str) -> list[Json]:
        files = sorted(path for path in Path(local_dir).rglob("*") if path.is_file())
        return [self.upload_file(path, f"{remote_dir}/{path.relative_to(local_dir)}") for path in files]

    def download_file(self, remote_path: str, local_path: str | Path) -> Json:
        if (data := self._read(remote_path)) is None:
            return {"success": False, "error": f"cannot read {remote_path}"}
        Path(local_path).parent.mkdir(parents=True, exist_ok=True)
        return {"success": True, "bytes": Path(local_path).write_bytes(data)}

    def download_dir(self, remote_dir: str, local_dir: str | Path) -> list[Json]:
        folder = "~/" + shlex.quote(remote_dir[2:]) if remote_dir[:2] == "~/" else shlex.quote(remote_dir)
        listing = self.terminal(f"cd -- {folder} && find . -type f -print0")
        if listing["exit_code"] != 0:
            return [{"success": False, "error": listing["output"]}]
        # The listing comes from the model's sandbox, so it must not lead out of `local_dir`.
        names = map(PurePosixPath, sorted(filter(None, listing["output"].split("\0"))))
        inside = [name for name in names if not name.is_absolute() and ".." not in name.parts]
        return [self.download_file(f"{remote_dir}/{name}", Path(local_dir, name)) for name in inside]

    def cleanup(self) -> None:
        """Removes a sandbox that `evaluate` made. The one that a reward is given goes by itself."""
        self._ask("cleanup")

    def _ask(self, action: str, /, **arguments: Any) -> Any:
        return self._call.ask("sandbox", task=self.task_id, action={action: arguments})

    def _read(self, path: str) -> bytes | None:
        latin1: str | None = self._ask("read", path=path)
        return None if latin1 is None else latin1.encode("latin-1")

    def _tool(self, name: str, **arguments: Any) -> Json:
        text = self.call_tool(name, arguments)
        try:
            result = json.loads(text)
        except ValueError:
            result = None
        return result if isinstance(result, dict) else {"result": text}
