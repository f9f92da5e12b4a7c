"""Runs an atroposlib environment for `clotho train grpo FILE.py`, as its own `serve` command would.

That command is not used, because it misreads negative flags, ignores the URL of a server that is not in a
list, and prints keys. The first line of the input is the order. With `report` in it, the class is only
described, into that file.
"""

import asyncio
import inspect
import json
import logging
import math
import os
import re
import signal
import sys
import threading
import traceback
from importlib import import_module, util
from numbers import Real
from pathlib import Path
from typing import Any

Json = dict[str, Any]
SHARED = ("group_size", "batch_size", "total_steps", "max_token_length")


class UnusableError(Exception):
    """The message has the cause and the cure."""


def find_class(file: Path) -> Any:
    if util.find_spec("atroposlib") is None:
        raise UnusableError(f"{sys.executable} has no atroposlib; install it there, or name another --python")
    base = import_module("atroposlib.envs.base").BaseEnv
    spec = util.spec_from_file_location("clotho_environment", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    own = [
        it
        for it in vars(module).values()
        if inspect.isclass(it) and issubclass(it, base) and it.__module__ == spec.name
    ]
    started = re.findall(r"(\w+)\.cli\(", file.read_text(errors="replace"))
    leaves = [it for it in own if not it.__subclasses__()]
    candidates: list[Any] = [it for it in own if it.__name__ in started] or leaves
    if len(candidates) != 1:
        raise UnusableError("it needs one subclass of BaseEnv, or a call of `.cli()` on the one to run")
    if inspect.isabstract(candidates[0]):
        missing = ", ".join(sorted(candidates[0].__abstractmethods__))
        raise UnusableError(f"{candidates[0].__name__} must define {missing}")
    return candidates[0]


def configure(cls: Any, order: Json) -> tuple[Any, Any]:
    """Its config and that of its one server. Any others that it names would stand for the policy too."""
    config, servers = cls.config_init()
    own = (servers[0] if isinstance(servers, list) else servers).model_dump()
    name = config.wandb_name or cls.name or cls.__name__
    env = config.model_dump() | {"wandb_name": name} | order["env"] | {"use_wandb": True}
    server = own | order["openai"]
    # With the other types the library gets no token ids.
    if server["server_type"] not in ("sglang", "vllm"):
        server["server_type"] = "vllm"
    return type(config)(**env), import_module("atroposlib.envs.base").APIServerConfig(**server)


def own_fields(config: Any) -> list[Json]:
    common, values = (
        import_module("atroposlib.envs.base").BaseEnvConfig.model_fields,
        config.model_dump(mode="json"),
    )
    return [
        {
            "name": name,
            "kind": field.annotation.__name__ if type(field.annotation) is type else str(field.annotation),
            "description": field.description or "",
            "value": values.get(name),
        }
        for name, field in type(config).model_fields.items()
        if name not in common
    ]


def describe(file: Path, order: Json) -> Json:
    try:
        cls = find_class(file)
        for group, config in zip(("env", "openai"), configure(cls, order), strict=True):
            for key in set(order["flags"][group]) - set(type(config).model_fields):
                raise UnusableError(
                    f"there is no --{group}.{key}; there are: {' '.join(type(config).model_fields)}"
                )
        config = cls.config_init()[0]
        return {"config": config.model_dump(include=set(SHARED)), "fields": own_fields(config)}
    except UnusableError as error:
        return {"error": str(error)}
    except Exception:  # noqa: BLE001 - it is the user's code
        return {"error": traceback.format_exc()}


def divert_wandb(file: Path) -> None:
    """Its figures join the run's own metrics, which the trainer keeps, and uploads if it is asked to."""

    def log(figures: Json, *_: Any, **__: Any) -> None:
        kept = {name: float(it) for name, it in figures.items() if isinstance(it, Real) and math.isfinite(it)}
        with file.open("a") as lines:
            lines.write(json.dumps(kept) + "\n")

    vars(import_module("wandb")).update(init=lambda *_, **__: None, log=log)


def serve(file: Path, order: Json) -> None:
    divert_wandb(Path(order["figures"]))
    cls = find_class(file)
    config, server = configure(cls, order)
    asyncio.run(cls(config=config, server_configs=[server], slurm=False, testing=False).env_manager())


def quieten() -> None:
    """The library logs ten times a second, and repeats each warning for every group."""
    told: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        known = len(told)
        told.add(record.getMessage()[:100])
        return len(told) > known

    handler = logging.StreamHandler()
    handler.setLevel(logging.WARNING)
    handler.addFilter(is_new)
    logging.basicConfig(handlers=[handler], format="environment: %(message)s")


def end_with_input() -> None:
    while os.read(0, 1):
        pass
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    file, order = Path(sys.argv[1]), json.loads(sys.stdin.readline())
    threading.Thread(target=end_with_input, daemon=True).start()
    sys.path[0], sys.argv = str(file.parent), [str(file), "serve"]
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    quieten()
    if "report" in order:
        Path(order["report"]).write_text(json.dumps(describe(file, order)))
        os._exit(0)  # Threads that the file started must not hold up the run.
    serve(file, order)


if __name__ == "__main__":
    main()
